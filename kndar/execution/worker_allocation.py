"""Division of a cluster's GPUs and cores among workers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from kndar.core.devices import CPU, CUDA
from kndar.core.errors import KndarError
from kndar.execution.cluster import Cluster
from kndar.execution.tasks import PoolSpecs, WorkerPoolSpec, create_batch_pool_spec

SHARDS_PER_BATCH = 8
CPUS_PER_GPU_WORKER = 2
MAX_WORKERS_PER_GPU = 8
SCALE_UP_GPU_COUNT = 8


def allocate_shard_workers[Input, Result](
    cluster: Cluster, process_batch: Callable[[str, list[Input]], Sequence[Result | KndarError]], device: str
) -> PoolSpecs:
    """Return the pools that read video, given the value of `pose.device`.

    `process_batch` is called with the worker's device and its inputs: several on a GPU, and one on a CPU.
    """
    process_on_cpu = partial(process_batch, CPU)
    gpu_nodes = cluster.select_gpu_nodes(device, "pose.device")
    if gpu_nodes is None:
        return (create_batch_pool_spec(process_on_cpu),)
    # Nodes that the autoscaler has yet to add are assumed to be large. Their cores will limit the workers.
    max_useful_cpus = CPUS_PER_GPU_WORKER * MAX_WORKERS_PER_GPU
    cpus_per_gpu = min((node.cpus / node.gpus for node in gpu_nodes), default=max_useful_cpus)
    workers_per_gpu = max(1, int(min(cpus_per_gpu, max_useful_cpus) // CPUS_PER_GPU_WORKER))
    worker_cpus = min(CPUS_PER_GPU_WORKER, math.floor(cpus_per_gpu))
    worker_count = workers_per_gpu * sum(node.gpus for node in gpu_nodes)
    gpu_spec = create_batch_pool_spec(
        partial(process_batch, CUDA), worker_cpus, 1 / workers_per_gpu, cluster.unhealthy_node_ids
    )
    gpu_spec = replace(gpu_spec, batch_size=SHARDS_PER_BATCH, concurrency=worker_count)
    if device == CUDA:
        return (replace(gpu_spec, scale_up_count=workers_per_gpu * SCALE_UP_GPU_COUNT),)
    spare_cpus = sum(node.cpus for node in cluster.list_nodes()) - worker_count * worker_cpus
    return gpu_spec, WorkerPoolSpec(process_on_cpu, concurrency=spare_cpus)


def run_on_one_worker[Result](
    cluster: Cluster, function: Callable[[str, int], Result], device: str, title: str
) -> Result:
    """Call `function(torch_device, thread_count)` in one task, given the value of `train.device`.

    The task gets one GPU with its fraction of a node's cores, or else all cores of the largest CPU node.
    """
    gpu_nodes = cluster.select_gpu_nodes(device, "train.device")
    if gpu_nodes is None:
        cpus = max((node.cpus for node in cluster.list_cpu_nodes()), default=1)
        [result] = cluster.map(partial(function, CPU), [cpus], title, cpus)
    else:
        cpus = max(1, min((node.cpus // node.gpus for node in gpu_nodes), default=1))
        [result] = cluster.map(partial(function, CUDA), [cpus], title, cpus, gpus=1)
    return result
