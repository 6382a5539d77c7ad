# Corpora and runs in a bucket, with no shared volume. Its keys go in whisper-ray-credentials.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: whisper-ray
resources: [../../base]
transformers: [../../cluster-into-jobs]
images:
  - {name: whisper-ray, newName: example.com/whisper-ray} # where you pushed it

configMapGenerator:
  - {name: whisper-ray-config, behavior: merge, files: [train.yaml, sweep.yaml]}
patches:
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: whisper-ray-data, namespace: whisper-ray}
  - target: {kind: RayCluster}
    patch: |
      - {op: remove, path: /spec/headGroupSpec/template/spec/volumes/0}
      - {op: remove, path: /spec/headGroupSpec/template/spec/containers/0/volumeMounts/0}
      - {op: remove, path: /spec/workerGroupSpecs/0/template/spec/volumes/0}
      - {op: remove, path: /spec/workerGroupSpecs/0/template/spec/containers/0/volumeMounts/0}
      - {op: remove, path: /spec/workerGroupSpecs/1/template/spec/volumes/0}
      - {op: remove, path: /spec/workerGroupSpecs/1/template/spec/containers/0/volumeMounts/0}
