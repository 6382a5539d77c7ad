apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: whisper-ray
resources: [namespace.yaml, storage.yaml, mlflow.yaml, cluster.yaml, jobs.yaml]
transformers: [../cluster-into-jobs]

generatorOptions:
  disableNameSuffixHash: true # kustomize cannot follow a new name into a RayCluster
configMapGenerator:
  - name: whisper-ray-config
    files: [config/job.yaml, config/train.yaml, config/sweep.yaml]
  - name: whisper-ray-env
    literals:
      - MLFLOW_TRACKING_URI=http://mlflow:5000
      - RAY_JOB_STOP_WAIT_TIME_S=300 # for a checkpoint; the pods' grace period is a little longer
      - RAY_USAGE_STATS_ENABLED=0
