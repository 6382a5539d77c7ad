# A head, spot CPU workers and GPU workers on Google Cloud. Fill in each REPLACE, then from the
# repository:
#   ray up cluster/gcp.yaml
cluster_name: whisper-ray
max_workers: 12
idle_timeout_minutes: 5

provider:
  type: gcp
  region: us-central1
  availability_zone: us-central1-a
  project_id: REPLACE
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # it runs the driver, and no task
    node_config:
      <<: &machine
        disks:
          - boot: true
            autoDelete: true
            type: PERSISTENT
            initializeParams:
              diskSizeGb: 200
              # A Deep Learning VM family with Ubuntu 22.04 and NVIDIA's driver.
              sourceImage: projects/deeplearning-platform-release/global/images/family/REPLACE
        serviceAccounts: # Ray makes this account. Let it read and write your bucket.
          - email: ray-autoscaler-sa-v1@REPLACE.iam.gserviceaccount.com
            scopes: ["https://www.googleapis.com/auth/cloud-platform"]
      machineType: n2-standard-4
  cpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, decoder: 8}
    node_config:
      <<: *machine
      machineType: n2-standard-8
      scheduling:
        - provisioningModel: SPOT # losing one costs a few updates' audio
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16, GPU: 1}
    node_config:
      <<: *machine
      machineType: g2-standard-16 # with one L4
      scheduling:
        - onHostMaintenance: TERMINATE

file_mounts:
  ~/whisper-ray: .
rsync_exclude: ["**/.git", "**/.venv"]
rsync_filter: [.gitignore]

setup_commands:
  - bash ~/whisper-ray/cluster/install.sh google-api-python-client
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_JOB_STOP_WAIT_TIME_S=300
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
