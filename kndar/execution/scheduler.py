"""Distribution of queued tasks to worker pools, with retries after a worker, a GPU or a node fails."""

import logging
import time
from collections import Counter, defaultdict, deque
from collections.abc import Generator, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from kndar.core.errors import InternalError, KndarError
from kndar.execution.pools import CpuPool, GpuPool, ObjectRef
from kndar.execution.tasks import PoolSpecs, Task, WorkerPoolSpec

log = logging.getLogger(__name__)

STALL_TIMEOUT_S = 20
STALL_LOG_INTERVAL_S = 300


class FailureType(NamedTuple):
    description: str
    max_attempts: int


WORKER_CRASH = FailureType("its worker crashed or ran out of memory", max_attempts=3)
GPU_ERROR = FailureType("it failed on a GPU", max_attempts=3)
# Nodes are also lost for reasons unrelated to the task, such as preemption.
NODE_LOSS = FailureType("its node was lost", max_attempts=6)


class _RunningBatch(NamedTuple):
    pool: CpuPool | GpuPool
    tasks: list[Task]


class Scheduler:
    """Runs the tasks of the stage `title`. With `log_stalls`, it logs when no task finishes for a while."""

    def __init__(self, ray: ModuleType, title: str, log_stalls: bool) -> None:
        self._ray = ray
        self._title = title
        self._log_stalls = log_stalls
        self._next_stall_log_s = 0.0
        self._queues: dict[PoolSpecs, deque[Task]] = defaultdict(deque)
        self._pools: dict[WorkerPoolSpec[Any, Any], CpuPool | GpuPool] = {}
        self._running_batches: dict[ObjectRef, _RunningBatch] = {}
        self._failure_counts: dict[Task, Counter[FailureType]] = {}

    def add_task(self, task: Task) -> None:
        """Queue `task`. This may be called while `iterate_results` is running."""
        self._queues[task.pool_specs].append(task)
        for spec in task.pool_specs:
            if spec not in self._pools:
                self._pools[spec] = GpuPool(self._ray, spec) if spec.gpus else CpuPool(self._ray, spec)

    def iterate_results(self) -> Generator[tuple[Task, Any]]:
        """Yield each task with its result or error as it finishes. Closing this cancels the running tasks."""
        try:
            while any(self._queues.values()) or self._running_batches:
                self._submit_batches()
                health_checks = {ref: pool for pool in self._gpu_pools for ref in pool.starting_workers}
                ready_refs, _ = self._ray.wait(
                    [*health_checks, *self._running_batches], timeout=STALL_TIMEOUT_S
                )
                if not ready_refs:
                    self._log_stall()
                for ref in ready_refs:
                    if ref in health_checks:
                        health_checks[ref].admit_worker(ref)
                    else:
                        yield from self._collect_batch(ref)
        finally:
            for ref in self._running_batches:  # on a shared cluster, they would outlive the command
                self._ray.cancel(ref)
            for pool in self._gpu_pools:
                pool.stop_workers()

    @property
    def _gpu_pools(self) -> list[GpuPool]:
        return [pool for pool in self._pools.values() if isinstance(pool, GpuPool)]

    def _submit_batches(self) -> None:
        for specs, queue in self._queues.items():
            for spec in specs:
                pool = self._pools[spec]
                while (capacity := pool.request_capacity(len(queue))) > 0 and queue:
                    worker_count = capacity + len(pool.starting_workers)
                    tasks_per_worker = (len(queue) - 1) // worker_count + 1
                    tasks = self._pop_batch(queue, min(spec.batch_size, tasks_per_worker))
                    batch_ref = pool.submit_batch([task.task_input for task in tasks])
                    self._running_batches[batch_ref] = _RunningBatch(pool, tasks)

    def _pop_batch(self, queue: deque[Task], max_size: int) -> list[Task]:
        """Pop up to `max_size` tasks. A retried task runs alone, so that only the faulty one fails again."""
        tasks = [queue.popleft()]
        if tasks[0] in self._failure_counts:
            return tasks
        while len(tasks) < max_size and queue[0] not in self._failure_counts:
            tasks.append(queue.popleft())
        return tasks

    def _collect_batch(self, batch_ref: ObjectRef) -> Iterator[tuple[Task, Any]]:
        pool, tasks = self._running_batches.pop(batch_ref)
        try:
            results = self._ray.get(batch_ref)
        except self._ray.exceptions.RayError as error:
            failure_type = self._classify_failure(error, pool, batch_ref)
            pool.release_worker(batch_ref, is_healthy=False)
            yield from self._retry_tasks(tasks, failure_type)
            return
        internal_error = next((result for result in results if isinstance(result, InternalError)), None)
        pool.release_worker(batch_ref, is_healthy=not internal_error)
        if not internal_error:
            yield from zip(tasks, results, strict=True)
        elif pool.spec.gpus:
            yield from self._retry_tasks(tasks, GPU_ERROR, f" ({internal_error})")
        else:
            message = f"a fault in kndar, not in the input; please report it ({internal_error})"
            yield from ((task, InternalError(message)) for task in tasks)

    def _classify_failure(
        self, error: Exception, pool: CpuPool | GpuPool, batch_ref: ObjectRef
    ) -> FailureType:
        """Return the type of Ray's `error`, or raise it again if a retry cannot help."""
        exceptions = self._ray.exceptions
        node_errors = (
            exceptions.NodeDiedError,
            exceptions.LocalRayletDiedError,
            exceptions.ObjectLostError,
            exceptions.TaskUnschedulableError,  # a task that is pinned to a node that has left
        )
        if isinstance(error, node_errors):
            return NODE_LOSS
        if isinstance(error, (exceptions.WorkerCrashedError, exceptions.OutOfMemoryError)):
            return WORKER_CRASH
        if isinstance(error, exceptions.RayActorError):
            return WORKER_CRASH if isinstance(pool, GpuPool) and pool.is_node_alive(batch_ref) else NODE_LOSS
        raise error

    def _retry_tasks(
        self, tasks: list[Task], failure_type: FailureType, detail: str = ""
    ) -> Iterator[tuple[Task, KndarError]]:
        """Queue `tasks` again, and yield an error for each one that has used all its attempts."""
        for task in tasks:
            failure_counts = self._failure_counts.setdefault(task, Counter())
            failure_counts[failure_type] += 1
            if failure_counts[failure_type] < failure_type.max_attempts:
                self.add_task(task)
            else:
                yield (
                    task,
                    KndarError(f"{failure_type.description} {failure_type.max_attempts} times{detail}"),
                )

    def _log_stall(self) -> None:
        if not self._log_stalls or time.monotonic() < self._next_stall_log_s:
            return
        self._next_stall_log_s = time.monotonic() + STALL_LOG_INTERVAL_S
        free = self._ray.available_resources()
        total = self._ray.cluster_resources()
        log.info(
            "%s: no task has finished for %g s. A task needs up to %g CPUs and %g GPUs, and the cluster has "
            "%g of %g CPUs and %g of %g GPUs free. If none is running, `ray status` or "
            "`kubectl describe pods` says why",
            self._title,
            STALL_TIMEOUT_S,
            max(spec.cpus for spec in self._pools),
            max(spec.gpus for spec in self._pools),
            free.get("CPU", 0),
            total.get("CPU", 0),
            free.get("GPU", 0),
            total.get("GPU", 0),
        )
