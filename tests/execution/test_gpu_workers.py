"""Scheduling on a node that Ray is told has two GPUs."""

import logging
import os
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest import mock

import pytest

from kndar import api
from kndar.config import ClusterSettings
from kndar.core.devices import CPU, CUDA
from kndar.core.errors import InputError
from kndar.execution import cluster as cluster_module
from kndar.execution import scheduler, tasks
from kndar.execution.cluster import Cluster
from kndar.execution.nodes import GPU_ONLY_LABEL, detect_gpu_error
from kndar.execution.pools import GpuPool
from kndar.execution.tasks import Task, WorkerPoolSpec, create_pool_spec
from kndar.execution.worker_allocation import SHARDS_PER_BATCH, allocate_shard_workers
from tests.support import get_test_data_path, wait_until


@pytest.fixture(scope="module")
def ray():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_MODE", "token")
        import ray

        patch.setattr(ray, "init", partial(ray.init, num_gpus=2))
        with Cluster(ClusterSettings(cpus=5)) as cluster:
            yield cluster.ray


@pytest.fixture
def cluster(ray, monkeypatch):
    """A cluster whose GPUs pass their health checks."""
    monkeypatch.setattr(cluster_module, "_check_gpu", lambda node: None)
    monkeypatch.setattr(tasks, "detect_gpu_error", lambda: None)
    return Cluster(ClusterSettings())


@pytest.fixture
def cluster_with_unusable_gpus(ray):
    if not detect_gpu_error():
        pytest.skip("this machine's GPU works")
    return Cluster(ClusterSettings())


def run_indexed_tasks(cluster, specs, task_count):
    return cluster.run_tasks([Task(specs, value) for value in range(task_count)], "Testing")


def test_allocate_shard_workers_auto_gives_spare_cores_a_cpu_pool(cluster):
    specs = allocate_shard_workers(cluster, print, "auto")
    assert [(spec.cpus, spec.gpus, spec.concurrency) for spec in specs] == [(2, 1, 2), (1, 0, 1)]


def test_shard_workers_gpu_takes_batches_and_cpu_takes_single_inputs(cluster, tmp_path):
    def describe_batch(device, inputs):
        (tmp_path / device).touch()
        wait_until((tmp_path / CUDA).exists)
        return [(device, len(inputs))] * len(inputs)

    results = run_indexed_tasks(cluster, allocate_shard_workers(cluster, describe_batch, "auto"), 200)
    assert {(CUDA, SHARDS_PER_BATCH), (CPU, 1)} <= set(results)


def test_allocate_shard_workers_auto_with_unusable_gpu_warns_and_uses_cpus(
    cluster_with_unusable_gpus, caplog
):
    [spec] = allocate_shard_workers(cluster_with_unusable_gpus, print, "auto")
    assert spec.gpus == 0
    assert "Using only the CPUs" in caplog.text
    assert "CUDA" in caplog.text


@pytest.mark.usefixtures("cluster_with_unusable_gpus")
def test_extract_cuda_with_unusable_gpu_raises(tmp_path):
    settings = api.load_settings([], ["pose.device=cuda"])
    with pytest.raises(InputError, match=r"pose\.device is cuda, but no GPU can be used: .*CUDA"):
        api.extract(get_test_data_path("awkward/base.mp4"), out=tmp_path, settings=settings)


def test_detect_gpu_error_available_but_unsupported_gpu_returns_cause(monkeypatch):
    import torch

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    kernel_error = RuntimeError("no kernel image is available\nmore")
    monkeypatch.setattr(torch, "ones", mock.Mock(side_effect=kernel_error))
    assert detect_gpu_error().startswith("no kernel image is available. This torch is for CUDA 13.0")


def test_gpu_pool_first_worker_fails_health_check_raises(cluster):
    spec = WorkerPoolSpec(list, gpus=1, health_check=lambda: "driver too old")
    with pytest.raises(InputError, match="a GPU cannot be used: driver too old"):
        run_indexed_tasks(cluster, (spec,), 9)


def test_gpu_pool_cuda_error_replaces_worker_and_fails_only_faulty_input(cluster, tmp_path):
    def process_batch(values):
        is_transient_error = 10 in values and not (tmp_path / "failed once").exists()
        if is_transient_error:
            (tmp_path / "failed once").touch()
        if is_transient_error or 99 in values:
            os.environ["CONTEXT_IS_CORRUPT"] = "1"
        if "CONTEXT_IS_CORRUPT" in os.environ:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return values

    spec = WorkerPoolSpec(process_batch, gpus=1, batch_size=4, concurrency=2)
    *results, error = run_indexed_tasks(cluster, (spec,), 100)
    assert results == list(range(99))
    assert "it failed on a GPU 3 times" in str(error)
    assert "illegal memory access" in str(error)


def test_gpu_pool_repeated_stages_never_give_a_process_two_gpus(cluster, tmp_path):
    def get_process_and_gpu(inputs):
        gpu = os.environ["CUDA_VISIBLE_DEVICES"]
        (tmp_path / gpu).touch()
        wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
        return [(os.getpid(), gpu)]

    specs = (WorkerPoolSpec(get_process_and_gpu, gpus=0.5, concurrency=4),)
    assignments = set(run_indexed_tasks(cluster, specs, 60) + run_indexed_tasks(cluster, specs, 3))
    assert len(dict(assignments)) == len(assignments)
    assert {gpu for _, gpu in assignments} == {"0", "1"}


@pytest.mark.parametrize("gpus", [0, 1])
def test_scheduler_task_fits_no_node_logs_requested_and_free_resources(cluster, monkeypatch, gpus):
    def raise_message(text, *values):
        raise TimeoutError(text % values)

    cluster.address = "a shared cluster"
    monkeypatch.setattr(scheduler, "STALL_TIMEOUT_S", 0.2)
    monkeypatch.setattr(scheduler.log, "info", raise_message)
    with pytest.raises(TimeoutError, match=f"Training: .* up to 16 CPUs and {gpus} GPUs.* of 5 CPUs"):
        cluster.map(abs, [1], "Training", 16, gpus)


def test_scheduler_private_instance_logs_no_stall(cluster, monkeypatch, caplog):
    caplog.set_level(logging.INFO, scheduler.log.name)
    monkeypatch.setattr(scheduler, "STALL_TIMEOUT_S", 0.01)
    cluster.map(os.system, ["sleep 0.2"], "Training")
    assert [record for record in caplog.records if record.name == scheduler.log.name] == []


def simulate_autoscaler(spec, worker_count):
    """Return the number of nodes that Ray's autoscaler would add to each of the chart's groups."""
    from ray.autoscaler.v2.instance_manager.config import NodeTypeConfig
    from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
    from ray.autoscaler.v2.utils import ResourceRequestUtil
    from ray.core.generated.common_pb2 import LabelSelectorOperator

    groups = {
        "cpu": NodeTypeConfig("cpu", 0, 4, resources={"CPU": 7}),
        "gpu": NodeTypeConfig("gpu", 0, 20, resources={"CPU": 14, "GPU": 1}, labels={GPU_ONLY_LABEL: "true"}),
    }
    selector = [
        (label, LabelSelectorOperator.LABEL_OPERATOR_NOT_IN, [value.removeprefix("!")])
        for label, value in spec.label_selector.items()
    ]
    resources = {"CPU": spec.cpus} | ({"GPU": spec.gpus} if spec.gpus else {})
    requests = ResourceRequestUtil.group_by_count(
        [ResourceRequestUtil.make(resources, label_selectors=[selector])] * worker_count
    )
    reply = ResourceDemandScheduler().schedule(SchedulingRequest(True, groups, resource_requests=requests))
    return {request.instance_type: request.count for request in reply.to_launch}


def test_autoscaler_cpu_tasks_add_no_gpu_node():
    spec = create_pool_spec(print)
    assert simulate_autoscaler(spec, 500) == {"cpu": 4}
    assert simulate_autoscaler(replace(spec, label_selector={}), 500) == {"cpu": 4, "gpu": 20}


@pytest.fixture
def empty_gpu_pool(cluster, monkeypatch):
    """The pool for `pose.device=cuda` on a cluster with no GPU node yet, with Ray mocked."""
    monkeypatch.setattr(cluster, "select_gpu_nodes", lambda device, setting: [])
    [spec] = allocate_shard_workers(cluster, print, "cuda")

    def create_worker():
        health_check = SimpleNamespace(remote=lambda function: object())
        return mock.Mock(wraps=SimpleNamespace(check_health=health_check))

    ray = mock.Mock(**{"get.return_value": ("node", None)})
    ray.remote()().options().remote = create_worker
    return GpuPool(ray, spec)


def test_autoscaler_long_queue_grows_gpu_nodes_to_the_limit(empty_gpu_pool):
    pool = empty_gpu_pool
    workers_per_node = 7
    admitted_count = 0
    node_counts = []
    for _ in range(3):
        pool.request_capacity(100_000)
        node_count = simulate_autoscaler(pool.spec, admitted_count + len(pool.starting_workers))["gpu"]
        node_counts.append(node_count)
        for health_check_ref in list(pool.starting_workers)[: workers_per_node * node_count - admitted_count]:
            pool.admit_worker(health_check_ref)
            admitted_count += 1
    assert node_counts == [10, 19, 20]


def test_autoscaler_short_queue_adds_one_gpu_node(empty_gpu_pool):
    empty_gpu_pool.request_capacity(20)
    assert simulate_autoscaler(empty_gpu_pool.spec, len(empty_gpu_pool.starting_workers)) == {"gpu": 1}
