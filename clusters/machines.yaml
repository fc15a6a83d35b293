# ray up clusters/machines.yaml, for machines of your own that have SSH and Docker. Replace the names in capitals.
# A machine with a GPU needs NVIDIA's container toolkit and driver 580 or later. If REGISTRY is private, first run
# `docker login REGISTRY` as USER on every machine.
cluster_name: textsr

provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [FIRST_WORKER_ADDRESS, SECOND_WORKER_ADDRESS]

auth:
  ssh_user: USER

docker:
  image: REGISTRY/textsr:0.2.0
  container_name: textsr
  run_options:
    - --ulimit nofile=65536:65536
    - --volume SHARED_DIRECTORY:/shared  # for cluster.storage; omit it if that is an s3:// URI

setup_commands: []

# `ray up` copies your authentication token to every node. Reach the dashboard with `ray dashboard`, over SSH.
head_start_ray_commands:
  - ray stop
  # Ray's autoscaler v2 counts the head as a worker, and would leave one machine unused.
  - RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
