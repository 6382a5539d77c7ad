# whisper-large, sharded over the four GPUs of one pod on a tainted node. Ranks in different pods
# cannot use NVLink, so give each pod all the GPUs of its node.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: whisper-ray
resources: [../../base]
transformers: [../../cluster-into-jobs]
images:
  - {name: whisper-ray, newName: example.com/whisper-ray} # where you pushed it

configMapGenerator:
  - {name: whisper-ray-config, behavior: merge, files: [job.yaml]}
patches:
  - target: {kind: RayCluster}
    patch: |
      - op: add
        path: /spec/workerGroupSpecs/1/template/spec/tolerations
        value:
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      - op: replace
        path: /spec/workerGroupSpecs/1/template/spec/containers/0/resources/limits
        value: {cpu: "24", memory: 160Gi, nvidia.com/gpu: "4"}
