# Turns a standing cluster into a RayJob that starts one like it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - job.yaml
  - account.yaml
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
  - source: {kind: RayJob, fieldPath: metadata.name}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.runtimeEnvYAML]
        options: {delimiter: '"', index: 1}
      - select: {kind: Role}
        fieldPaths: [metadata.name, rules.0.resourceNames.0]
      - select: {kind: RoleBinding}
        fieldPaths: [metadata.name, roleRef.name, subjects.0.name]
      - select: {kind: ServiceAccount}
        fieldPaths: [metadata.name]
      - select: {kind: RayJob}
        fieldPaths: [spec.rayClusterSpec.headGroupSpec.template.spec.serviceAccountName]
        options: {create: true}
