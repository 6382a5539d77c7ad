# A head, spot CPU workers and GPU workers on AWS. Fill in each REPLACE, then from the repository:
#   ray up cluster/aws.yaml
cluster_name: whisper-ray
max_workers: 12
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # it runs the driver, and no task
    node_config:
      <<: &machine
        ImageId: ami-REPLACE # your region's Deep Learning Base GPU AMI, on Ubuntu 22.04
        # It reads and writes your bucket, and lets the head start machines with this profile.
        IamInstanceProfile: {Name: REPLACE}
        BlockDeviceMappings:
          - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
      InstanceType: m6i.xlarge
  cpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, decoder: 8}
    node_config:
      <<: *machine
      InstanceType: c6i.2xlarge
      InstanceMarketOptions: {MarketType: spot} # losing one costs a few updates' audio
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16, GPU: 1}
    node_config:
      <<: *machine
      InstanceType: g5.4xlarge

file_mounts:
  ~/whisper-ray: .
rsync_exclude: ["**/.git", "**/.venv"]
rsync_filter: [.gitignore]

setup_commands:
  - bash ~/whisper-ray/cluster/install.sh boto3
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_JOB_STOP_WAIT_TIME_S=300
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
