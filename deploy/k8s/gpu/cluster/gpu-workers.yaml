# A second group like the first, with a GPU a pod. The CPU group stays, for jobs with `ray.gpus=0`.
- {op: copy, from: /spec/workerGroupSpecs/0, path: /spec/workerGroupSpecs/1}
- {op: replace, path: /spec/workerGroupSpecs/1/groupName, value: gpu}
- {op: replace, path: /spec/workerGroupSpecs/1/maxReplicas, value: 4}
- op: replace
  path: /spec/workerGroupSpecs/1/template/spec/containers/0/resources
  value:
    requests: {cpu: "3", memory: 12Gi, nvidia.com/gpu: "1"}
    limits: {cpu: "3", memory: 12Gi, nvidia.com/gpu: "1"}
- op: add
  path: /spec/workerGroupSpecs/1/template/spec/tolerations/-
  value: {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
