"""Few-shot gesture recognition: fit a gesture to a few repetitions, then spot and count it."""
