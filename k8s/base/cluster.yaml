# A standing cluster, for `ray job submit`. Each RayJob gets a copy of this spec as its own.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: whisper-ray
  labels: {whisper-ray/run: cluster}
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token, secretName: whisper-ray-auth}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300
    securityContext: &unprivileged
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}

  headGroupSpec:
    rayStartParams: {num-cpus: "0"} # it runs the driver, and no task
    template:
      spec:
        <<: &pod
          restartPolicy: Never
          terminationGracePeriodSeconds: 330
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch # or each start walks the whole corpus
            seccompProfile: {type: RuntimeDefault}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: whisper-ray-data}
            - name: config
              configMap: {name: whisper-ray-config}
            - name: shared-mem # Ray's object store, and NCCL
              emptyDir: {medium: Memory}
        containers:
          - <<: &container
              name: ray
              image: whisper-ray:0.1.0
              securityContext: *unprivileged
              envFrom:
                - configMapRef: {name: whisper-ray-env}
                - secretRef: {name: whisper-ray-credentials, optional: true}
              volumeMounts:
                - {name: data, mountPath: /data}
                - {name: config, mountPath: /etc/whisper-ray, readOnly: true}
                - {name: shared-mem, mountPath: /dev/shm}
            resources:
              limits: {cpu: "2", memory: 12Gi}
            lifecycle:
              preStop: # Kubernetes signals only Ray, and it is the driver that asks for a save
                exec:
                  command:
                    - bash
                    - -c
                    - >-
                      driver='bin/[w]hisper-ray t|-m [w]hisper_ray t'; pkill -f -- "$driver";
                      while pgrep -f -- "$driver" >/dev/null; do sleep 1; done

  workerGroupSpecs:
    - groupName: cpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {resources: '"{\"decoder\": 4}"'}
      template:
        spec:
          <<: *pod
          containers:
            - <<: *container
              resources:
                limits: {cpu: "4", memory: 8Gi}

    - groupName: trainer
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          <<: *pod
          containers:
            - <<: *container
              resources:
                limits: {cpu: "6", memory: 48Gi, nvidia.com/gpu: "1"}
              lifecycle:
                preStop: # it outlasts that save
                  exec:
                    command:
                      - bash
                      - -c
                      - while pgrep -f '[R]ayTrainWorker' >/dev/null; do sleep 1; done
