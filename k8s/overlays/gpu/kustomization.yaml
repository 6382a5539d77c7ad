# whisper-large, sharded over four GPU pods on tainted nodes.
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
