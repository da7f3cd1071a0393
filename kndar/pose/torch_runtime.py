"""The pose networks on a torch device, in batches. It is meant for CUDA, and also runs on a CPU."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache

import torch
from torch import Tensor

from kndar.pose.batching import InferenceOutput, InferenceRequest
from kndar.pose.torch_network import TorchNetwork
from kndar.pose.weights import IRIS, NETWORKS, Network, read_weights
from kndar.video.device_frame import crop_frames

BATCH_SIZE = 8
WARM_UP_RUNS = 2

type BatchFunction = Callable[[Tensor], list[Tensor]]


class CudaGraph:
    """A network recorded as one CUDA graph, since launching its kernels takes longer than running them.

    Every batch is padded to `BATCH_SIZE`, so an image's outputs do not depend on the rest of its batch.
    """

    def __init__(self, network: BatchFunction, size_px: int) -> None:
        self._network = network  # the graph refers to the memory of its weights
        self._input = torch.zeros(BATCH_SIZE, 3, size_px, size_px, device="cuda")
        for _ in range(WARM_UP_RUNS):
            network(self._input)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._outputs = network(self._input)

    def __call__(self, images: Tensor) -> list[Tensor]:
        self._input[: len(images)] = images
        self._graph.replay()
        return [output[: len(images)] for output in self._outputs]


class TorchRuntime:
    """Runs the pose and iris networks on crops of `DeviceFrame`s."""

    @torch.inference_mode()
    def __init__(self, weights_directory: str | None, device: str) -> None:
        # On an H100, half precision and TF32 both move joints by over 2 px from the CPU's result.
        torch.backends.cudnn.allow_tf32 = False
        # Graphs are recorded now, because recording fails while decoder threads use the device.
        self._networks: dict[Network, BatchFunction] = {}
        for network in (*NETWORKS, IRIS):
            module = TorchNetwork(read_weights(network, weights_directory)).to(device)
            self._networks[network] = CudaGraph(module, network.size_px) if device == "cuda" else module

    @torch.inference_mode()
    def run_inference(self, requests: Sequence[InferenceRequest]) -> list[InferenceOutput]:
        """Return the output for each of `requests`, which must all name the same network."""
        outputs = []
        for batch in itertools.batched(requests, BATCH_SIZE, strict=False):
            outputs += self._run_batch(batch)
        return outputs

    def _run_batch(self, requests: Sequence[InferenceRequest]) -> list[InferenceOutput]:
        network = requests[0].network
        frames = [request.frame for request in requests]
        crops = [request.crop for request in requests]
        images = crop_frames(frames, crops, network.size_px, network.border)
        images = images * ((1 - network.min_input) / 255) + network.min_input
        coordinates, scores = self._networks[network](images)
        return list(map(InferenceOutput, coordinates.cpu().numpy(), scores.cpu().numpy(), strict=True))


@cache
def get_torch_runtime(weights_directory: str | None, device: str) -> TorchRuntime:
    """Return this process's runtime for `device`, loading it on the first call."""
    return TorchRuntime(weights_directory, device)


def use_inference_stream() -> AbstractContextManager[None]:
    """Move this thread's kernels off the default CUDA stream, where they would wait for the decoders."""
    return torch.cuda.stream(_get_inference_stream())


@cache
def _get_inference_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()
