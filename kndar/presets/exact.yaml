# Run the networks on every sample.
video: {key_frames: false}
pose: {hold_still: false}
