"""Loading and running pretrained networks from a directory or the Hugging Face hub."""
