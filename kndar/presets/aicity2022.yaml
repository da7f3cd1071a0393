# The 2022 challenge: 18 classes, class 0 is an event, and each action occurs once per recording.
dataset: {classes: aicity2022}
decoder: {once_per_recording: true}
