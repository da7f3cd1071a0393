"""The devices on which video is read. Each value is also a valid torch device."""

CPU = "cpu"
"""OpenCV crops frames in host memory, and LiteRT runs the pose networks on one crop at a time."""

CUDA = "cuda"
"""Frames stay in GPU memory, where torch crops them and runs the networks in batches."""

TORCH_CPU = "cpu:0"
"""The code path of `CUDA` on torch's CPU device, for tests on machines without a GPU."""
