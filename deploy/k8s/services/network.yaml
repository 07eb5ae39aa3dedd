# Nothing gets in or out but what is listed here. `kubectl port-forward` and probes are not subject to it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-dns
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    # To any address, because a cluster's resolver may be a pod, the node or a link-local cache.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ray
spec:
  podSelector: &ray
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [ray-head, ray-worker]}
  policyTypes: [Ingress, Egress]
  # Ray's nodes choose their ports at random.
  ingress:
    - from:
        - podSelector: *ray
  egress:
    - to:
        - podSelector: *ray
    # The model hub. Private networks and the cloud's metadata address are left out.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
      ports:
        - port: 443
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ray-head
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: ray-head}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: ray-submitter}
        # The operator asks for the job's status.
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kuberay-system}
      ports:
        - port: 8265
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: mlflow}
      ports:
        - port: 5000
    # The autoscaler calls the Kubernetes API, whose address differs in every cluster.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [169.254.0.0/16]
      ports:
        - port: 443
        - port: 6443
        - port: 8443
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ray-submitter
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: ray-submitter}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: ray-head}
      ports:
        - port: 8265
---
# MLflow has no login, so this is what guards it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mlflow
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: mlflow}
  policyTypes: [Ingress, Egress]
  ingress:
    # Only the driver logs, and it runs on the head.
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: ray-head}
      ports:
        - port: 5000
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: postgres}
      ports:
        - port: 5432
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: postgres
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: postgres}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: mlflow}
      ports:
        - port: 5432
