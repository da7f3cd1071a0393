"""Store I/O: the filesystem, versioned artifacts, cache keys, the directory layout and the lease."""
