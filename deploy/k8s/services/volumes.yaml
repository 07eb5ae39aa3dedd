# The corpora, the feature store, the hub cache and the run folders.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shared
spec:
  # Most default classes cannot do this. Name one that can, and that has file locks, as `storageClassName`.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 500Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: mlflow-artifacts
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: postgres
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
