# For thousands of images and a GPU: the published schedule, with every backbone fine-tuned.
gaze: {epochs: 40, fine_tune: true, side_backbone: microsoft/resnet-18}
