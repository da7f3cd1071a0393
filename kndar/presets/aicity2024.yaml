# The 2023 and 2024 challenges: 16 classes, class 0 is background, and each action occurs once per recording.
dataset: {classes: aicity2024}
decoder: {once_per_recording: true}
