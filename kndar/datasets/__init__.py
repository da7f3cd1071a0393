"""Loading recordings, labels and classes from a dataset in any supported layout."""
