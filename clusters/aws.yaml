# ray up clusters/aws.yaml, after replacing REGISTRY, BUCKET_PROFILE and the region's machine image.
cluster_name: textsr
max_workers: 16
idle_timeout_minutes: 5
upscaling_speed: 16  # start all nodes at once, because a search waits for them

provider:
  type: aws
  region: us-west-2

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/textsr:0.2.0
  container_name: textsr
  run_options: [--ulimit nofile=65536:65536]

# A private REGISTRY needs a login on each node, before Ray pulls the image. For ECR, allow the role to pull, and use:
# initialization_commands:
#   - aws ecr get-login-password --region us-west-2 | docker login --username AWS --password-stdin REGISTRY

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 4}  # the other CPUs are for the driver and MLflow
    node_config:
      InstanceType: m6i.2xlarge
      # An Ubuntu image with Docker, NVIDIA's container toolkit, and NVIDIA driver 580 or later.
      ImageId: &image DEEP_LEARNING_AMI
      # Its role must allow the checkpoint bucket and EC2, and iam:PassRole on itself, or the head can start no worker.
      IamInstanceProfile: &profile {Name: BUCKET_PROFILE}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, GPU: 1}
    node_config:
      InstanceType: g6.4xlarge  # PyTorch needs compute capability 7.5 or higher, so not p3
      ImageId: *image
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}
  ocr:  # for cluster.ocr_cpus, trials without a GPU, and large batches of `textsr read --address`
    min_workers: 0
    max_workers: 8
    resources: {CPU: 32}
    node_config:
      InstanceType: c7a.8xlarge
      ImageId: *image
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}

# The image has all dependencies. The default values of these keys would install a nightly Ray.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# `ray up` copies your authentication token to every node. Reach the dashboard with `ray dashboard`, over SSH.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
