"""What `nightly` does: retraining, the promotion gate, incremental prediction, and its stored state."""
