# The RayJob with a search space and plug-ins of your own. They reach the head as a ConfigMap, not in the image.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: evenvoice
resources:
  # Without GPUs, ../cpu/job.
  - ../gpu/job
configMapGenerator:
  - name: own-files
    # List each file, and each module of yours that a plug-in imports. Together they may have 1 MiB.
    files:
      - space.yaml
      - my_methods.py
    # kustomize would not put a changed name into a RayJob.
    options: {disableNameSuffixHash: true}
patches:
  # Only the head needs the files, since the command sends the plug-ins' code to the workers.
  - target: {kind: RayJob}
    patch: |-
      - op: replace
        path: /spec/entrypoint
        value: evenvoice run /own/space.yaml --out /shared/runs/own
      - op: add
        path: /spec/rayClusterSpec/headGroupSpec/template/spec/volumes/-
        value: {name: own, configMap: {name: own-files}}
      - op: add
        path: /spec/rayClusterSpec/headGroupSpec/template/spec/containers/0/volumeMounts/-
        value: {name: own, mountPath: /own, readOnly: true}
