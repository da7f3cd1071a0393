"""The doctor command."""

import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from kndar.config import DEFAULT_SETTINGS, Settings
from kndar.core.errors import KndarError
from kndar.core.results import Result
from kndar.doctor.check import Check, run_check
from kndar.doctor.gpu import run_gpu_checks
from kndar.doctor.node import describe_versions, run_node_checks
from kndar.doctor.store import run_store_checks
from kndar.execution.cluster import Cluster
from kndar.execution.nodes import Node
from kndar.execution.tasks import create_node_task
from kndar.storage import filesystem

CONNECT_TIMEOUT_S = 5


@dataclass(frozen=True)
class Diagnosis(Result):
    """The result of `doctor`. Its `status_code` is 1 if any check failed."""

    checks: Sequence[Check]

    @property
    def status_code(self) -> int:
        return 0 if all(result.ok for result in self.checks) else 1

    def to_display_fields(self) -> dict[str, Any]:
        return {"lines": [_format_check(result) for result in self.checks]}


def doctor(*, out: filesystem.Location | None = None, settings: Settings = DEFAULT_SETTINGS) -> Diagnosis:
    """Check the store, the cluster, each node and each GPU. It leaves the store unchanged."""
    with (
        run_store_checks(filesystem.resolve_uri(out) if out else None) as (checks, probe_uri),
        Cluster(settings.cluster) as cluster,
    ):
        fix = "check cluster.address, RAY_AUTH_MODE, RAY_AUTH_TOKEN and the head's version of Ray"
        connection = run_check("cluster", fix, partial(_describe_cluster, cluster))
        checks.append(connection)
        if not connection.ok:
            return Diagnosis(checks)
        nodes = cluster.list_nodes()
        check_node = partial(run_node_checks, settings, describe_versions(), probe_uri, bool(cluster.address))
        checks += _run_checks(cluster, check_node, nodes, "Checking nodes")
        gpu_nodes = [node for node in nodes for _ in range(node.gpus)]  # one element for each GPU
        if gpu_nodes and settings.pose.device != "cpu":
            check_gpu = partial(run_gpu_checks, settings)
            checks += _run_checks(cluster, check_gpu, gpu_nodes, "Checking GPUs", gpus=1)
        else:
            checks.append(Check("GPUs", ok=True, found="none to check now"))
        return Diagnosis(checks)


def _run_checks(
    cluster: Cluster,
    function: Callable[[Node], list[Check]],
    nodes: Sequence[Node],
    title: str,
    gpus: int = 0,
) -> list[Check]:
    """Run `function` on each of `nodes`. A task that fails becomes a failed check."""
    outcomes = cluster.run_tasks([create_node_task(function, node, gpus=gpus) for node in nodes], title)
    checks = []
    for node, outcome in zip(nodes, outcomes, strict=True):
        if isinstance(outcome, KndarError):
            checks.append(Check(node.name, ok=False, found=str(outcome), fix="use one image on every node"))
        else:
            checks.extend(outcome)
    return checks


def _describe_cluster(cluster: Cluster) -> str:
    """Connect to `cluster`, and return its address and size."""
    _, _, host_and_port = (cluster.address or "").rpartition("://")
    address = urlsplit(f"//{host_and_port}")
    if address.port:  # Ray would retry a closed port for minutes
        socket.create_connection((address.hostname, address.port), timeout=CONNECT_TIMEOUT_S).close()
    nodes = cluster.list_nodes()
    cpu_count = sum(node.cpus for node in nodes)
    gpu_count = sum(node.gpus for node in nodes)
    location = cluster.address or "a private one on this machine"
    return f"{location}, with {cpu_count} CPUs and {gpu_count} GPUs"


def _format_check(result: Check) -> str:
    if result.ok:
        return f"ok    {result.name}: {result.found}"
    return f"FAIL  {result.name}: {result.found}\n      To fix it, {result.fix}."
