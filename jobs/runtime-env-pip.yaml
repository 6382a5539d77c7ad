# As runtime-env.yaml, for nodes that have only Python 3.11 and the Ray of constraints.txt.
# Each node installs the libraries once, which takes minutes.
working_dir: .
excludes: [.git, .venv, /data, /runs, /tests]
pip:
  - -r ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/constraints.txt
config:
  setup_timeout_seconds: 1800
env_vars:
  RAY_JOB_STOP_WAIT_TIME_S: "300"
