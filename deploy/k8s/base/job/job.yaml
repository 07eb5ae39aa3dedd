apiVersion: ray.io/v1
kind: RayJob
metadata:
  # 47 characters at most.
  name: sweep
spec:
  # The whole pipeline. Run again, it resumes from --out.
  entrypoint: evenvoice run default --out /shared/runs/sweep data.manifest=/shared/data/manifest.csv
  # On a user's mistake, the command sets this RayJob's backoffLimit to 0. kustomization.yaml fills in the name.
  runtimeEnvYAML: 'env_vars: {EVENVOICE_RAYJOB: "NAME"}'
  # Each retry has a new cluster, and deadlines of its own. Passing the active deadline ends the retries.
  backoffLimit: 5
  preRunningDeadlineSeconds: 1800
  activeDeadlineSeconds: 86400
  shutdownAfterJobFinishes: true
  # A submitter that lost the head waits for the new one, and submits the job again.
  submitterConfig: {backoffLimit: 5}
  # KubeRay's own template would not pass the namespace's Pod Security level. It adds the command and token.
  submitterPodTemplate:
    metadata:
      labels: {app.kubernetes.io/component: ray-submitter}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ray-job-submitter
          image: evenvoice
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
