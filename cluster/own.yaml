# Machines of your own, which you can reach by SSH. Those with a GPU train, and the other workers
# preprocess. Fill in the addresses and the user, then from the repository:
#   ray up cluster/own.yaml
cluster_name: whisper-ray

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]
auth:
  ssh_user: REPLACE

file_mounts:
  ~/whisper-ray: .
rsync_exclude: ["**/.git", "**/.venv"]
rsync_filter: [.gitignore]

setup_commands:
  - bash ~/whisper-ray/cluster/install.sh
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_JOB_STOP_WAIT_TIME_S=300
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
