"""Fit scorers and decoders to extracted, labelled recordings."""
