"""Selection of the runtime that runs the pose networks on a device."""

from kndar.core.devices import CPU
from kndar.pose.batching import Runtime
from kndar.pose.cpu_runtime import CpuRuntime


def get_runtime(weights_directory: str | None, device: str) -> Runtime:
    """Return LiteRT for `CPU`, which then never imports torch, and torch for any other `device`."""
    if device == CPU:
        return CpuRuntime(weights_directory)
    from kndar.pose.torch_runtime import get_torch_runtime

    return get_torch_runtime(weights_directory, device)
