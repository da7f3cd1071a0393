"""Turn feature tables into class probabilities, and those into events."""
