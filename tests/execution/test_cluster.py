"""Running tasks on a private Ray instance without GPUs."""

import os
from unittest import mock

import pytest

from kndar.config import ClusterSettings
from kndar.core.errors import InputError, InternalError, KndarError
from kndar.execution.cluster import Cluster
from kndar.execution.tasks import Task, WorkerPoolSpec, create_pool_spec
from tests.support import wait_until


def test_run_tasks_input_crashes_its_batch_only_that_input_fails(cluster):
    def negate_or_crash(values):
        return [os._exit(1) if value == 3 else -value for value in values]

    spec = WorkerPoolSpec(negate_or_crash, batch_size=4, concurrency=1)
    results = cluster.run_tasks([Task((spec,), value) for value in range(6)], "Crashing")
    assert isinstance(results.pop(3), KndarError)
    assert results == [0, -1, -2, -4, -5]


def test_run_tasks_slow_task_does_not_block_successors_of_another(cluster, tmp_path):
    def create_file(name):
        if name == "slow":
            wait_until((tmp_path / "second").exists)
        (tmp_path / name).touch()
        return name

    def get_next_tasks(task, name):
        return [Task(task.pool_specs, "second")] if name == "first" else []

    specs = (create_pool_spec(create_file),)
    results = cluster.run_tasks([Task(specs, "slow"), Task(specs, "first")], "Chaining", get_next_tasks)
    assert results == ["slow", "first"]


def test_map_private_instance_workers_keep_parent_priority(cluster):
    assert cluster.map(os.nice, [0], "Reading niceness") == [os.nice(0)]


def test_select_gpu_nodes_cuda_without_gpu_raises(cluster):
    if cluster.select_gpu_nodes("auto", "pose.device"):
        pytest.skip("this machine has a GPU")
    with pytest.raises(InputError, match="no GPU"):
        Cluster(ClusterSettings()).select_gpu_nodes("cuda", "pose.device")


@pytest.mark.usefixtures("cluster")
def test_try_map_unexpected_exception_becomes_internal_error():
    cluster = Cluster(ClusterSettings())
    quotient, error = cluster.try_map(lambda value: 1 / value, [1, 0], "Dividing")
    assert quotient == 1
    assert isinstance(error, InternalError)
    assert "ZeroDivisionError" in cluster.internal_error


@pytest.mark.parametrize("error_name", ["NodeDiedError", "TaskUnschedulableError"])
def test_try_map_node_lost_on_every_attempt_returns_error(cluster, monkeypatch, error_name):
    get_result = mock.Mock(side_effect=getattr(cluster.ray.exceptions, error_name)("lost"))
    monkeypatch.setattr(cluster.ray, "get", get_result)
    [result] = cluster.try_map(abs, [1], "Losing nodes")
    assert str(result) == "its node was lost 6 times"
    assert get_result.call_count == 6
