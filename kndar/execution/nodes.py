"""A cluster's nodes, the label selectors that choose among them, and the health check of a node's GPU."""

from collections.abc import Collection
from types import ModuleType
from typing import NamedTuple

NODE_ID_LABEL = "ray.io/node-id"
GPU_ONLY_LABEL = "kndar-gpu-only"
# CPU tasks avoid GPU-only nodes, or their queue would make the autoscaler add such nodes.
CPU_NODE_SELECTOR = {GPU_ONLY_LABEL: "!true"}


class Node(NamedTuple):
    id: str
    name: str
    cpus: int
    gpus: int
    is_gpu_only: bool


def list_live_nodes(ray: ModuleType) -> list[Node]:
    """Return the nodes that are alive and accept tasks."""
    return [
        Node(
            id=node["NodeID"],
            name=node["NodeManagerHostname"],
            cpus=int(node["Resources"]["CPU"]),
            gpus=int(node["Resources"].get("GPU", 0)),
            is_gpu_only=node["Labels"].get(GPU_ONLY_LABEL) == "true",
        )
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    ]


def build_exclusion_selector(node_ids: Collection[str]) -> dict[str, str]:
    """Return a Ray label selector that matches every node except `node_ids`."""
    if not node_ids:
        return {}
    return {NODE_ID_LABEL: f"!in({','.join(sorted(node_ids))})"}


def detect_gpu_error() -> str | None:
    """Run a kernel, and return the reason if it fails. `is_available()` misses unsupported GPUs."""
    import torch

    if not torch.version.cuda:
        return (
            f"torch {torch.__version__} is built without CUDA; install its CUDA build, or set pose.device=cpu"
        )
    try:
        ones = torch.ones(1, 1, 4, 4, device="cuda")
        torch.nn.functional.conv2d(ones + ones, ones).item()
    except RuntimeError as error:
        return (
            f"{str(error).splitlines()[0]}. This torch is for CUDA {torch.version.cuda}, "
            "and CUDA 13 needs driver 580 and a Turing or newer GPU"
        )
    return None
