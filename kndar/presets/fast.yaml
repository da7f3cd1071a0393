# Decode key frames, and the frames between two of them only if the gap is long or the pose changed.
video: {key_frames: true}
pose: {hold_still: true}
