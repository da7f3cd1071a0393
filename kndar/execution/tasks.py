"""Descriptions of work for the scheduler: a task, and the worker pools that may run it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from kndar.core.errors import KndarError
from kndar.execution.nodes import CPU_NODE_SELECTOR, NODE_ID_LABEL, Node, detect_gpu_error


@dataclass(frozen=True, eq=False)
class WorkerPoolSpec[Input, Result]:
    """The function that a pool's workers run on batches of inputs, and the resources of each worker."""

    process_batch: Callable[[list[Input]], Sequence[Result | KndarError]]
    cpus: float = 1
    gpus: float = 0
    batch_size: int = 1
    concurrency: int = 2000
    """The number of batches that are submitted at a time."""
    scale_up_count: int = 0
    """The number of GPU workers to request beyond those running, so that the autoscaler adds nodes."""
    health_check: Callable[[], str | None] | None = None
    """Runs on each new GPU worker, and returns an error message if the worker is unusable."""
    excluded_node_ids: frozenset[str] = frozenset()
    label_selector: Mapping[str, str] = field(default_factory=dict)


type PoolSpecs = tuple[WorkerPoolSpec[Any, Any], ...]


@dataclass(frozen=True, eq=False)
class Task:
    """One input to process. Tasks with equal `pool_specs` share a queue, from which all those pools take."""

    pool_specs: PoolSpecs
    task_input: Any
    tag: Any = None
    """Identifies the task to its submitter. It is not sent to the worker."""


def create_batch_pool_spec[Input, Result](
    process_batch: Callable[[list[Input]], Sequence[Result | KndarError]],
    cpus: float = 1,
    gpus: float = 0,
    excluded_node_ids: frozenset[str] = frozenset(),
) -> WorkerPoolSpec[Input, Result]:
    """Return a pool on CPU nodes or, with `gpus`, on healthy GPU nodes other than `excluded_node_ids`."""
    if not gpus:
        return WorkerPoolSpec(process_batch, cpus, label_selector=CPU_NODE_SELECTOR)
    return WorkerPoolSpec(
        process_batch, cpus, gpus, health_check=detect_gpu_error, excluded_node_ids=excluded_node_ids
    )


def create_pool_spec[Input, Result](
    function: Callable[[Input], Result],
    cpus: float = 1,
    gpus: float = 0,
    excluded_node_ids: frozenset[str] = frozenset(),
) -> WorkerPoolSpec[Input, Result]:
    """Return a pool as `create_batch_pool_spec` does, for a `function` of one input."""
    return create_batch_pool_spec(partial(_apply_to_each, function), cpus, gpus, excluded_node_ids)


def create_node_task(function: Callable[[Node], Any], node: Node, gpus: float = 0) -> Task:
    """Return a task that calls `function(node)` on `node`. It reserves no CPU, so a busy node runs it too."""
    spec = WorkerPoolSpec(
        partial(_apply_to_each, function), cpus=0, gpus=gpus, label_selector={NODE_ID_LABEL: node.id}
    )
    return Task((spec,), node)


def _apply_to_each[Input, Result](function: Callable[[Input], Result], inputs: list[Input]) -> list[Result]:
    return [function(task_input) for task_input in inputs]
