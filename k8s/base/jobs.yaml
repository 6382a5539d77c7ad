# `rayClusterSpec` is filled in from cluster.yaml. A retry gets a new cluster, and resumes the run.
apiVersion: v1
kind: List
items:
  - apiVersion: ray.io/v1
    kind: RayJob
    metadata:
      name: whisper-ray-train
      labels: {whisper-ray/run: train}
    spec:
      entrypoint: whisper-ray train /etc/whisper-ray/job.yaml /etc/whisper-ray/train.yaml
      <<: &job
        backoffLimit: 3
        shutdownAfterJobFinishes: true
        ttlSecondsAfterFinished: 600
        submitterPodTemplate:
          spec:
            restartPolicy: Never
            securityContext:
              runAsNonRoot: true
              runAsUser: 1000
              seccompProfile: {type: RuntimeDefault}
            containers:
              - name: submitter
                image: whisper-ray:0.1.0
                resources:
                  limits: {cpu: 500m, memory: 1Gi}
                securityContext:
                  allowPrivilegeEscalation: false
                  capabilities: {drop: [ALL]}

  - apiVersion: ray.io/v1
    kind: RayJob
    metadata:
      name: whisper-ray-sweep
      labels: {whisper-ray/run: sweep}
    spec:
      entrypoint: whisper-ray tune /etc/whisper-ray/job.yaml /etc/whisper-ray/sweep.yaml
      <<: *job
