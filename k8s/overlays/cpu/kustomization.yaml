# Trainers on CPUs, to try the set-up where there is no GPU.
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
        path: /spec/workerGroupSpecs/1/rayStartParams/resources
        value: '"{\"trainer\": 1}"'
      - op: replace
        path: /spec/workerGroupSpecs/1/template/spec/containers/0/resources/limits
        value: {cpu: "8", memory: 16Gi}
