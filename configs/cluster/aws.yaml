# A standing cluster on EC2, whose workers run Docker sandboxes. Replace REGISTRY and BUCKET, then:
#   mkdir -p ~/.ray && (umask 077; openssl rand -hex 32 > ~/.ray/auth_token)   # unless there is one
#   ray up aws.yaml
#   ray dashboard aws.yaml   # forwards port 8265 over SSH
#   quadrat run matrix.yaml --detach --address http://127.0.0.1:8265 --out s3://BUCKET/quadrat
# The job gets its keys from the submitter, sealed. Without an AWS key it uses the head's instance role.
cluster_name: quadrat
max_workers: 20
idle_timeout_minutes: 2

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/quadrat:0.2.1
  container_name: quadrat
  run_options:
    - --env RAY_AUTH_MODE=token
    - --env RAY_AUTH_TOKEN_PATH=/home/ray/.ray/auth_token
    - --env RAY_USAGE_STATS_ENABLED=0
  worker_run_options:
    - --volume /var/run/docker.sock:/var/run/docker.sock
    - --group-add $(stat -c %g /var/run/docker.sock)
file_mounts:
  /home/ray/.ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the launcher, and no trial
    node_config:
      InstanceType: m6i.xlarge
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
  trials:
    min_workers: 0
    max_workers: 20
    resources: {}
    node_config:
      InstanceType: m6i.4xlarge
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300}}

setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray start --head --port=6379 --num-cpus=0 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
