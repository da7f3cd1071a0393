# Required.
dataset: ""  # s3://bucket/recordings
store: ""  # s3://bucket/kndar
image: ""  # built from docker/Dockerfile
imagePullSecrets: []

# Extra arguments of the command, such as [--config, fast] or [--config, /opt/kndar/configs/cluster.yaml].
arguments: []

nightly:
  enabled: true
  schedule: "0 2 * * *"
  timeZone: Etc/UTC

# A RayJob that runs at install or upgrade. Empty for none.
once:
  command: []  # such as [predict, s3://bucket/recordings, --out, s3://bucket/kndar]

deadlineSeconds: 72000
# How often a failed RayJob runs again on a new cluster, as after the loss of its head node. It resumes from the store.
retries: 2
# How long the cluster of a finished job is retained, so that its logs can be read.
keepClusterSeconds: 60

storage:
  # A Secret whose keys are AWS_* variables. Leave it empty to use workload identity.
  secretName: ""
  endpoint: ""
  region: ""
serviceAccountAnnotations: {}  # such as eks.amazonaws.com/role-arn

# Environment variables of every Ray pod. Each group below may add an `env`. Put credentials in the Secret.
env: {}

rayVersion: "2.61.0"

head:
  resources: {cpu: 2, memory: 8Gi}

# Kubernetes reserves some of a node's cores and memory. These sizes fit nodes of 8 and of 16 cores.
cpuWorkers:
  minReplicas: 1
  maxReplicas: 4
  resources: {cpu: 7, memory: 12Gi}
  nodeSelector: {}
  tolerations: []

# If maxReplicas > 0, pose estimation runs only on these. They require NVIDIA's driver 580 and a Turing or newer GPU.
gpuWorkers:
  image: ""  # empty unless `image` has a CPU-only torch
  minReplicas: 0
  maxReplicas: 4
  resources: {cpu: 14, memory: 48Gi, nvidia.com/gpu: 1}
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
