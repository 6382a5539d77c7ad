apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: cluster-into-jobs
replacements:
  - source: {kind: RayCluster, fieldPath: spec}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.rayClusterSpec]
        options: {create: true}
