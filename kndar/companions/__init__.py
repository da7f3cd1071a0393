"""Gestures, identity and gaze: methods that share the store with the pipeline, which never imports them."""
