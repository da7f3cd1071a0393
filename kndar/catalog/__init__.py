"""A store's records: the dataset index, the review log, publications and the model registry."""
