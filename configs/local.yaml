# One machine: kndar starts a private Ray instance, unless RAY_ADDRESS is set.
cluster:
  cpus: null # every core; set a count to reserve cores for other programs
pose:
  device: auto
train:
  device: auto
  workers: 1 # with more, XGBoost's workers open ports to communicate
