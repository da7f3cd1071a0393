"""Fusing class probabilities and decoding them into events."""
