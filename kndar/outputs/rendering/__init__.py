"""Drawing skeletons and captions on images and video."""
