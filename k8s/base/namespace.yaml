apiVersion: v1
kind: Namespace
metadata:
  name: whisper-ray
  labels:
    pod-security.kubernetes.io/enforce: restricted
