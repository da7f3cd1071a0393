"""The pose networks on one CPU core, through LiteRT."""

import threading
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from kndar.pose.batching import InferenceOutput, InferenceRequest
from kndar.pose.graph import load_pruned_model, serialize_model
from kndar.pose.weights import Network, read_weights

# In a GPU worker, the decoder threads also run inference on the CPU, and they share the interpreters.
_INTERPRETER_LOCK = threading.Lock()


class CpuRuntime:
    """Runs the pose and iris networks, one image at a time."""

    def __init__(self, weights_directory: str | None) -> None:
        cv2.setNumThreads(1)  # there is already one worker for each core
        self._weights_directory = weights_directory

    def run_inference(self, requests: Sequence[InferenceRequest]) -> list[InferenceOutput]:
        """Return the output for each of `requests`. It is thread-safe."""
        with _INTERPRETER_LOCK:
            return [self._run_request(request) for request in requests]

    def _run_request(self, request: InferenceRequest) -> InferenceOutput:
        network = request.network
        interpreter, input_index, output_indices = _load_network(network, self._weights_directory)
        pixels = request.frame.rgb(request.crop, network.size_px, network.border)
        image = np.multiply(pixels, (1 - network.min_input) / 255, dtype=np.float32)
        if network.min_input != 0:
            image = image + network.min_input
        interpreter.set_tensor(input_index, image[None])
        interpreter.invoke()
        return InferenceOutput(*(interpreter.get_tensor(index).ravel() for index in output_indices))


class _LoadedNetwork(NamedTuple):
    interpreter: Interpreter
    input_index: int
    output_indices: list[int]


@cache
def _load_network(network: Network, weights_directory: str | None) -> _LoadedNetwork:
    content = serialize_model(load_pruned_model(read_weights(network, weights_directory)))
    interpreter = Interpreter(model_content=content, num_threads=1)
    interpreter.allocate_tensors()
    [input_tensor] = interpreter.get_input_details()
    output_indices = [tensor["index"] for tensor in interpreter.get_output_details()]
    return _LoadedNetwork(interpreter, input_tensor["index"], output_indices)
