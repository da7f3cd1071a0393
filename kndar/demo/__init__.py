"""Synthetic drivers, rendered as the demo's dataset and as videos for tests and checks."""
