# The services in docker/compose.yaml: MinIO, a Ray head and a worker without a GPU.
# The S3 endpoint and credentials are in the AWS_* variables of each container.
cluster:
  address: auto # join the running cluster, and fail if there is none
pose:
  device: cpu
train:
  device: cpu
