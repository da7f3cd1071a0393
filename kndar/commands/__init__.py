"""The commands, one a file. Each does whatever earlier work is missing, and returns a typed result."""
