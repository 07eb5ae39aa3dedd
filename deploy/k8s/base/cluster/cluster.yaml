# The standing cluster. The RayJob's own cluster is a copy of this spec.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: evenvoice
spec:
  # The Dockerfile's version. KubeRay refuses token authentication without it.
  rayVersion: 2.61.0
  # KubeRay makes a random token, in a Secret that has the cluster's name.
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  # The container that KubeRay adds to the head. It has no security context of its own.
  autoscalerOptions:
    # Only this version lets a job find workers that are not up yet.
    version: v2
    # The default of a minute would drop the workers while the driver clusters speakers between extraction and training.
    idleTimeoutSeconds: 300
    resources:
      requests: {cpu: 250m, memory: 512Mi}
      limits: {cpu: 500m, memory: 1Gi}
    securityContext: &confined
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    volumeMounts:
      - {name: tmp, mountPath: /tmp}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      # The head runs only the driver, so a trial that runs out of memory cannot end the job.
      num-cpus: "0"
      disable-usage-stats: "true"
    template:
      metadata:
        labels: {app.kubernetes.io/component: ray-head}
        annotations:
          cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
          karpenter.sh/do-not-disrupt: "true"
      spec:
        # Losing a worker costs a checkpoint interval, and losing the head the whole cluster.
        affinity:
          nodeAffinity:
            preferredDuringSchedulingIgnoredDuringExecution:
              - weight: 100
                preference:
                  matchExpressions:
                    - {key: cloud.google.com/gke-spot, operator: NotIn, values: ["true"]}
                    - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
                    - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
        # The Service `mlflow` would set MLFLOW_PORT.
        enableServiceLinks: false
        securityContext: &non-root
          runAsNonRoot: true
          runAsUser: 1000
          runAsGroup: 1000
          fsGroup: 1000
          # Otherwise every new worker would first walk the whole volume.
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: ray
            image: evenvoice
            env: &env
              - {name: MLFLOW_TRACKING_URI, value: "http://mlflow:5000"}
              # This puts the feature store and the hub cache on the shared volume.
              - {name: XDG_CACHE_HOME, value: /shared/cache}
              - {name: HF_HOME, value: /shared/cache/huggingface}
              - name: HF_TOKEN
                valueFrom:
                  secretKeyRef: {name: huggingface, key: token, optional: true}
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
            readinessProbe: &ready
              httpGet: &health {path: /api/healthz, port: 52365}
              timeoutSeconds: 5
              failureThreshold: 10
            livenessProbe: &alive
              httpGet: *health
              initialDelaySeconds: 30
              timeoutSeconds: 5
              failureThreshold: 30
            resources:
              requests: {cpu: "2", memory: 12Gi}
              limits: {cpu: "4", memory: 12Gi}
            securityContext: *confined
            volumeMounts: &mounts
              - {name: shared, mountPath: /shared}
              - {name: tmp, mountPath: /tmp}
        volumes: &volumes
          - {name: shared, persistentVolumeClaim: {claimName: shared}}
          - {name: tmp, emptyDir: {}}
  workerGroupSpecs:
    - groupName: cpu
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        metadata:
          labels: {app.kubernetes.io/component: ray-worker}
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          tolerations:
            - {key: cloud.google.com/gke-spot, operator: Exists, effect: NoSchedule}
            - {key: kubernetes.azure.com/scalesetpriority, operator: Exists, effect: NoSchedule}
          securityContext: *non-root
          containers:
            # KubeRay's init container copies this one's image, environment, mounts and security context.
            - name: ray
              image: evenvoice
              env: *env
              readinessProbe: *ready
              livenessProbe: *alive
              # Ray takes its cores and memory, and /dev/shm its size, from the limits.
              resources:
                requests: {cpu: "3", memory: 12Gi}
                limits: {cpu: "3", memory: 12Gi}
              securityContext: *confined
              volumeMounts: *mounts
          volumes: *volumes
