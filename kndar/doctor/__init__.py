"""Health checks of the store, the nodes and the GPUs that a nightly run depends on."""
