apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base/cluster
components:
  - ../../site
patches:
  - path: gpu-workers.yaml
    target: {kind: RayCluster}
