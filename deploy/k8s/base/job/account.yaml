# Lets the job's head change its own RayJob and no other, so that a user's mistake is not retried.
# KubeRay adds the autoscaler's rights to this account. kustomization.yaml puts the RayJob's name for `job`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: job
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: job
rules:
  - apiGroups: [ray.io]
    resources: [rayjobs]
    resourceNames: [job]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: job
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: job}
subjects:
  - {kind: ServiceAccount, name: job}
