# Turns a standing cluster into a RayJob that starts one like it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - job.yaml
patches:
  - patch: |-
      apiVersion: ray.io/v1
      kind: RayCluster
      metadata:
        name: evenvoice
        annotations: {config.kubernetes.io/local-config: "true"}
    target: {kind: RayCluster}
replacements:
  - source: {kind: RayCluster, fieldPath: spec}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.rayClusterSpec]
        options: {create: true}
