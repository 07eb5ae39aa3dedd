# What outlives the Ray clusters. Deleting this folder's objects deletes the data and the results.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - volumes.yaml
  - postgres.yaml
  - mlflow.yaml
  - network.yaml
components:
  - ../site
