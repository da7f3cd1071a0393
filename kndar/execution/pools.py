"""Worker pools: Ray tasks on CPUs, and Ray actors on GPUs."""

import logging
import math
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from kndar.core.errors import InputError, InternalError, KndarError
from kndar.execution.nodes import build_exclusion_selector, list_live_nodes
from kndar.execution.tasks import WorkerPoolSpec
from kndar.storage import filesystem

log = logging.getLogger(__name__)

# Ray's types, which cannot be named without importing it.
type ObjectRef = Any
type ActorHandle = Any


class CpuPool:
    """Runs each batch as a Ray task."""

    def __init__(self, ray: ModuleType, spec: WorkerPoolSpec[Any, Any]) -> None:
        self.spec = spec
        self._function_ref = ray.put(spec.process_batch)
        decorate = ray.remote(num_cpus=spec.cpus, max_retries=0, label_selector=dict(spec.label_selector))
        self._remote_run_batch = decorate(_run_batch)
        self._running_count = 0
        self.starting_workers: dict[ObjectRef, ActorHandle] = {}

    def request_capacity(self, queued_count: int) -> int:
        """Return the number of batches that can be submitted now."""
        return self.spec.concurrency - self._running_count

    def submit_batch(self, inputs: list[Any]) -> ObjectRef:
        self._running_count += 1
        return self._remote_run_batch.remote(self._function_ref, inputs)

    def release_worker(self, batch_ref: ObjectRef, is_healthy: bool) -> None:
        self._running_count -= 1


class GpuPool:
    """Runs batches on actors, which keep one GPU for life. A reused task process would ignore a new GPU."""

    def __init__(self, ray: ModuleType, spec: WorkerPoolSpec[Any, Any]) -> None:
        self.spec = spec
        self._ray = ray
        self._function_ref = ray.put(spec.process_batch)
        self._actor_class = ray.remote(num_cpus=spec.cpus, num_gpus=spec.gpus)(_GpuWorker)
        self._idle_workers: list[ActorHandle] = []
        self._active_workers: dict[ObjectRef, ActorHandle] = {}
        self._excluded_node_ids = set(spec.excluded_node_ids)
        self._node_ids: dict[ActorHandle, str] = {}
        """The node of every worker that has passed its health check."""
        self.starting_workers: dict[ObjectRef, ActorHandle] = {}
        """Workers by the pending result of their health check."""

    def request_capacity(self, queued_count: int) -> int:
        """Start or stop workers to suit `queued_count` waiting tasks, and return the number of idle ones."""
        active_count = len(self._active_workers)
        ready_count = active_count + len(self._idle_workers)
        count_for_full_batches = active_count + math.ceil(queued_count / self.spec.batch_size)
        scaled_up_count = min(count_for_full_batches, ready_count + self.spec.scale_up_count)
        target_count = min(
            active_count + queued_count, max(self.spec.concurrency, ready_count, scaled_up_count)
        )

        current_count = ready_count + len(self.starting_workers)
        for _ in range(current_count - target_count):
            self._stop_unused_worker()
        for _ in range(target_count - current_count):
            self._start_worker()
        return len(self._idle_workers)

    def admit_worker(self, health_check_ref: ObjectRef) -> None:
        """Make a started worker available, or exclude its node if its health check failed."""
        worker = self.starting_workers.pop(health_check_ref)
        try:
            node_id, error_message = self._ray.get(health_check_ref)
        except self._ray.exceptions.RayError as error:
            node_id = None
            error_message = f"its worker died as it started ({type(error).__name__})"
        if not error_message:
            self._idle_workers.append(worker)
            self._node_ids[worker] = node_id
            return
        self._ray.kill(worker)
        # If earlier workers were healthy, one that dies at start-up has most likely lost its node.
        is_node_lost = node_id is None and bool(self._node_ids)
        if not (self._idle_workers or self._active_workers or is_node_lost):
            raise InputError(f"a GPU cannot be used: {error_message}")
        if node_id and node_id not in self._excluded_node_ids:
            log.warning("Leaving out node %.8s, whose GPU cannot be used: %s", node_id, error_message)
            self._excluded_node_ids.add(node_id)

    def submit_batch(self, inputs: list[Any]) -> ObjectRef:
        worker = self._idle_workers.pop()
        batch_ref = worker.run_batch.remote(self._function_ref, inputs)
        self._active_workers[batch_ref] = worker
        return batch_ref

    def release_worker(self, batch_ref: ObjectRef, is_healthy: bool) -> None:
        """Reuse the worker only if `is_healthy`: after one CUDA error, a process fails every call."""
        worker = self._active_workers.pop(batch_ref)
        if is_healthy:
            self._idle_workers.append(worker)
        else:
            self._ray.kill(worker)

    def is_node_alive(self, batch_ref: ObjectRef) -> bool:
        """Return whether the node that was running `batch_ref` is still in the cluster."""
        node_id = self._node_ids[self._active_workers[batch_ref]]
        return any(node.id == node_id for node in list_live_nodes(self._ray))

    def stop_workers(self) -> None:
        for worker in (*self.starting_workers.values(), *self._idle_workers, *self._active_workers.values()):
            self._ray.kill(worker)

    def _start_worker(self) -> None:
        selector = build_exclusion_selector(self._excluded_node_ids) | dict(self.spec.label_selector)
        worker = self._actor_class.options(label_selector=selector).remote()
        self.starting_workers[worker.check_health.remote(self.spec.health_check)] = worker

    def _stop_unused_worker(self) -> None:
        if self.starting_workers:
            _, worker = self.starting_workers.popitem()
        else:
            worker = self._idle_workers.pop()
        self._ray.kill(worker)


class _GpuWorker:
    def check_health(self, health_check: Callable[[], str | None] | None) -> tuple[str, str | None]:
        """Return this worker's node id, and the error message of `health_check`, if any."""
        import ray

        error_message = health_check() if health_check else None
        return ray.get_runtime_context().get_node_id(), error_message

    def run_batch(
        self, process_batch: Callable[[list[Any]], Sequence[Any]], inputs: list[Any]
    ) -> Sequence[Any]:
        return _run_batch(process_batch, inputs)


def _run_batch[Input, Result](
    process_batch: Callable[[list[Input]], Sequence[Result | KndarError]], inputs: list[Input]
) -> Sequence[Result | KndarError]:
    """Return the result of each input. An exception becomes every input's result, without Ray's traceback."""
    try:
        return filesystem.retry_on_storage_error(process_batch)(inputs)
    except KndarError as error:
        return [error] * len(inputs)
    except Exception as error:
        log.exception("A task failed")  # into the worker's log
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {error}"
        return [InternalError(cause)] * len(inputs)
