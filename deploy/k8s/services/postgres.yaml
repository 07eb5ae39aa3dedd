apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  selector: {app.kubernetes.io/component: postgres}
  ports:
    - {port: 5432, targetPort: postgres}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
spec:
  serviceName: postgres
  selector:
    matchLabels: {app.kubernetes.io/component: postgres}
  template:
    metadata:
      labels: {app.kubernetes.io/component: postgres}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        # The image's own `postgres` user.
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:18
          env:
            - {name: POSTGRES_USER, value: mlflow}
            - {name: POSTGRES_DB, value: mlflow}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: postgres, key: password}
            # Below the mount, which root owns.
            - {name: PGDATA, value: /var/lib/postgresql/18/docker}
          ports:
            - {name: postgres, containerPort: 5432}
          # Over TCP, because the server that first sets the database up listens only on its socket.
          startupProbe:
            exec: &answers
              command: [pg_isready, --host=127.0.0.1, --username=mlflow]
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe: {exec: *answers, timeoutSeconds: 5}
          livenessProbe: {exec: *answers, timeoutSeconds: 5, failureThreshold: 12}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql}
            - {name: socket, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: postgres}}
        - {name: socket, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
