# The published method (Vats and Anastasiu, 2022): its gap of 90 key frames and length of 350 frames.
pose: {hold_still: false}
features: {groups: [original]}
train: {recipe: original, trees: 600, depth: 8}
decoder: {method: rules, gap_s: 15, min_length_s: 11.7}
