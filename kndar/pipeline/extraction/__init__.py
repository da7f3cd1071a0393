"""Turn the files of a dataset into cached reader tables and feature tables."""
