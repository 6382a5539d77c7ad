# Corpora and runs. Every Ray pod mounts it at /data, so its class must allow ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: whisper-ray-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 500Gi}
