"""Frame readers, each of which computes one table from the frames of a video."""
