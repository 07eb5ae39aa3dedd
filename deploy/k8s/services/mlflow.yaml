apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app.kubernetes.io/component: mlflow}
  ports:
    - {port: 5000, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  # The artifacts' volume attaches to one node at a time, and one pod at a time may change the schema.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/component: mlflow}
  template:
    metadata:
      labels: {app.kubernetes.io/component: mlflow}
    spec:
      automountServiceAccountToken: false
      # The Service above would set MLFLOW_PORT to a URL.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # A rebuilt image may bring a newer MLflow, which refuses to serve an older schema.
        - name: schema
          image: evenvoice
          command: [mlflow, db, upgrade, &database "postgresql+psycopg2://mlflow@postgres/mlflow"]
          env: &env
            # In the URI, the password would show in the process list.
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: postgres, key: password}
            # Background workers for features that evenvoice does not use.
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
          resources: &resources
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 3Gi}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: mlflow
          image: evenvoice
          command:
            - mlflow
            - server
            - --backend-store-uri
            - *database
            - --artifacts-destination=/artifacts
            - --host=0.0.0.0
            - --port=5000
            - --workers=2
            # Any other Host gets 403, though /health would still pass. The last two are for port-forward.
            - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
          env: *env
          ports:
            - {name: http, containerPort: 5000}
          startupProbe:
            httpGet: &health {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 30
          readinessProbe: {httpGet: *health, timeoutSeconds: 5}
          livenessProbe: {httpGet: *health, timeoutSeconds: 5, failureThreshold: 12}
          resources: *resources
          securityContext: *confined
          volumeMounts:
            - {name: artifacts, mountPath: /artifacts}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: artifacts, persistentVolumeClaim: {claimName: mlflow-artifacts}}
        - {name: tmp, emptyDir: {}}
