# For `ray job submit --runtime-env`, from the repository's root. It takes whisper-ray itself along.
# The nodes need its libraries; for nodes that have only Ray, see runtime-env-pip.yaml.
working_dir: .
excludes: [.git, .venv, /data, /runs, /tests]
env_vars:
  RAY_JOB_STOP_WAIT_TIME_S: "300" # for a checkpoint after `ray job stop`; Ray's own is 3 s
