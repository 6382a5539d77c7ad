# A transformer, and so it runs after an overlay's patches. They need change only the RayCluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [replacement.yaml]
