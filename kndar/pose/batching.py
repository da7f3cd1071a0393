"""Coroutines that request network inference, independently of the device and the batch size.

Such a coroutine is a generator that yields an `InferenceRequest` and is sent its `InferenceOutput`.
`run_batched` advances many in lockstep, so one tracker serves both a CPU (batches of one) and a GPU.
"""

from collections import defaultdict
from collections.abc import Generator, Sequence
from typing import NamedTuple, Protocol

from kndar.core.arrays import Floats
from kndar.pose.weights import Network
from kndar.video.frame import Crop, Frame


class InferenceRequest(NamedTuple):
    """A request to run `network` on `crop` of `frame`."""

    network: Network
    frame: Frame
    crop: Crop


class InferenceOutput(NamedTuple):
    """A network's first two outputs for one image, flattened."""

    coordinates: Floats
    scores: Floats


type InferenceCoroutine[T] = Generator[InferenceRequest, InferenceOutput, T]


class Runtime(Protocol):
    """Runs networks on one device."""

    def run_inference(self, requests: Sequence[InferenceRequest]) -> list[InferenceOutput]:
        """Return the output for each of `requests`, which must all name the same network."""


def run_batched[T](coroutines: Sequence[InferenceCoroutine[T]], runtime: Runtime) -> list[T]:
    """Run `coroutines` to completion, batching their requests by network, and return their results."""
    results: dict[int, T] = {}
    queues: dict[Network, dict[int, InferenceRequest]] = defaultdict(dict)

    def resume_coroutine(index: int, output: InferenceOutput | None) -> None:
        try:
            request = next(coroutines[index]) if output is None else coroutines[index].send(output)
            queues[request.network][index] = request
        except StopIteration as stop:
            results[index] = stop.value

    for index in range(len(coroutines)):
        resume_coroutine(index, None)
    while queues:
        # Serving the longest queue first gives fewer batches than serving the shortest.
        batch = queues.pop(max(queues, key=lambda network: len(queues[network])))
        for index, output in zip(batch, runtime.run_inference(list(batch.values())), strict=True):
            resume_coroutine(index, output)
    return [results[index] for index in range(len(coroutines))]
