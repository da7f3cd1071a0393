"""Gaze estimation: the point in an image, and the bounding box, that a person looks at."""
