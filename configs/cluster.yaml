# A running Ray cluster, such as the Helm chart's. Each node needs its own AWS_* variables or workload identity.
cluster:
  address: auto # join the running cluster, and fail if there is none
pose:
  device: auto # set cuda to wait until the autoscaler has added a GPU node
train:
  device: auto
  workers: null # one for each 25 hours of labelled time, up to the number of nodes or GPUs
