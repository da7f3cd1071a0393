"""The connection to Ray: a private local instance or a user's cluster, opened on first use."""

import logging
import os
import secrets
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import cached_property
from types import ModuleType
from typing import Any, Self

from kndar.config import ClusterSettings
from kndar.core.errors import InputError, InternalError, KndarError, StorageError
from kndar.execution.nodes import Node, detect_gpu_error, list_live_nodes
from kndar.execution.progress import report_progress
from kndar.execution.ray_private import disable_cluster_services
from kndar.execution.scheduler import Scheduler
from kndar.execution.tasks import Task, create_node_task, create_pool_spec

log = logging.getLogger(__name__)

HEALTH_CHECK_GPU_FRACTION = 0.01
# On shared cores, OpenMP's spinning threads would take the CPU time that the others need to finish.
WORKER_ENVIRONMENT = {"GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "1000")}


class Cluster:
    """Runs work on Ray through `map`, `try_map` and `run_tasks`, and lists the nodes that can take it."""

    def __init__(self, settings: ClusterSettings) -> None:
        self._settings = settings
        # Ray sets RAY_ADDRESS for the jobs that it runs.
        self.address = settings.address or os.environ.get("RAY_ADDRESS")
        self._must_disconnect = False
        self._gpu_errors: dict[str, str | None] = {}
        """The result of each GPU health check so far, by node id."""
        self.stage_s: dict[str, float] = {}
        """Wall time in seconds, by stage title."""
        self.internal_error: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._must_disconnect:
            self.ray.shutdown()

    @cached_property
    def ray(self) -> ModuleType:
        """The `ray` module, connected."""
        # Ray reads these variables when it is imported.
        os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
        if not self.address:
            os.environ.update(_build_private_environment())
        import ray

        if ray.is_initialized():
            return ray
        log_options = {"logging_level": logging.ERROR, "log_to_driver": False}
        if self.address:
            try:
                ray.init(address=self.address, runtime_env={"env_vars": WORKER_ENVIRONMENT}, **log_options)
            except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
                raise InputError(f"cannot join the Ray cluster at {self.address}: {error}") from error
        else:
            with disable_cluster_services():
                ray.init(
                    address="local", num_cpus=self._settings.cpus, include_dashboard=False, **log_options
                )
        self._must_disconnect = True
        return ray

    def map[Input, Result](
        self,
        function: Callable[[Input], Result],
        inputs: Sequence[Input],
        title: str,
        cpus: float = 1,
        gpus: float = 0,
    ) -> list[Result]:
        """Return `function(x)` for each `x` in `inputs`, from one task each. The first error is raised."""
        spec = create_pool_spec(function, cpus, int(gpus), self.unhealthy_node_ids)
        return self.run_tasks(
            [Task((spec,), task_input) for task_input in inputs], title, fatal_error=KndarError
        )

    def try_map[Input, Result](
        self, function: Callable[[Input], Result], inputs: Sequence[Input], title: str
    ) -> list[Result | KndarError]:
        """Return `function(x)` or its error for each `x` in `inputs`. Only a `StorageError` is raised."""
        spec = create_pool_spec(function)
        return self.run_tasks([Task((spec,), task_input) for task_input in inputs], title)

    def run_tasks(
        self,
        tasks: Sequence[Task],
        title: str,
        get_next_tasks: Callable[[Task, Any], Iterable[Task]] | None = None,
        fatal_error: type[KndarError] = StorageError,
    ) -> list[Any]:
        """Run a graph of tasks, and return the result or error of each of the initial `tasks`.

        `get_next_tasks` is called with every finished task and its result or error, and returns more tasks
        to run. An error of the type `fatal_error` is raised, and cancels the other tasks.
        """
        if not tasks:
            return []
        # A private instance is used by this job alone, so a stall there is only a long task.
        scheduler = Scheduler(self.ray, title, log_stalls=bool(self.address))
        for task in tasks:
            scheduler.add_task(task)
        results: dict[Task, Any] = dict.fromkeys(tasks)
        with (
            report_progress(title, len(tasks), self.stage_s) as advance_progress,
            closing(scheduler.iterate_results()) as finished_tasks,
        ):
            for task, result in finished_tasks:
                if isinstance(result, fatal_error):
                    raise result
                if isinstance(result, InternalError):
                    self.internal_error = str(result)
                if task in results:
                    results[task] = result
                next_tasks = list(get_next_tasks(task, result)) if get_next_tasks else []
                for next_task in next_tasks:
                    scheduler.add_task(next_task)
                advance_progress(len(next_tasks))
        return list(results.values())

    def list_nodes(self) -> list[Node]:
        return list_live_nodes(self.ray)

    def list_cpu_nodes(self) -> list[Node]:
        return [node for node in self.list_nodes() if not node.is_gpu_only]

    def select_gpu_nodes(self, device: str, setting: str) -> list[Node] | None:
        """Return the nodes with healthy GPUs, or None if the work is to run on CPUs.

        `device` is the value of the key `setting`: auto, cpu or cuda. With cuda, an empty list means that
        the autoscaler has yet to add GPU nodes.
        """
        if device == "cpu":
            return None
        gpu_nodes = [node for node in self.list_nodes() if node.gpus]
        unchecked_nodes = [node for node in gpu_nodes if node.id not in self._gpu_errors]
        self._check_gpus(unchecked_nodes)
        healthy_nodes = [node for node in gpu_nodes if not self._gpu_errors[node.id]]
        if device == "cuda" and not healthy_nodes:
            if gpu_nodes:
                raise InputError(
                    f"{setting} is cuda, but no GPU can be used: {self._gpu_errors[gpu_nodes[0].id]}"
                )
            if not self.address:
                raise InputError(f"{setting} is cuda, but this machine has no GPU")
        for node in unchecked_nodes:
            if node not in healthy_nodes:
                log.warning("Using only the CPUs of %s: %s", node.name, self._gpu_errors[node.id])
        return healthy_nodes if healthy_nodes or device == "cuda" else None

    @property
    def unhealthy_node_ids(self) -> frozenset[str]:
        """The nodes whose GPUs have failed a health check."""
        return frozenset(node_id for node_id, error in self._gpu_errors.items() if error)

    def _check_gpus(self, nodes: list[Node]) -> None:
        tasks = [create_node_task(_check_gpu, node, HEALTH_CHECK_GPU_FRACTION) for node in nodes]
        for node, error in zip(nodes, self.run_tasks(tasks, "Checking GPUs"), strict=True):
            self._gpu_errors[node.id] = str(error) if error else None


def _check_gpu(node: Node) -> str | None:
    return detect_gpu_error()


def _build_private_environment() -> dict[str, str]:
    return WORKER_ENVIRONMENT | {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray on loopback
        "RAY_worker_niceness": "0",  # at Ray's default of 15, any other busy process starves the workers
        "RAY_AUTH_MODE": "token",  # loopback is open to this machine's other users
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
    }
