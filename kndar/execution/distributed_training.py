"""Fitting of the scorers that support data parallelism: in one task, or across workers with Ray Train."""

import logging
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kndar.core.devices import CPU, CUDA
from kndar.core.errors import KndarError
from kndar.execution.cluster import Cluster
from kndar.execution.nodes import CPU_NODE_SELECTOR, build_exclusion_selector
from kndar.execution.progress import report_progress
from kndar.scorers.training_data import TrainingData
from kndar.storage import filesystem

log = logging.getLogger(__name__)

# Ray Train takes about half a minute to start, which less data than this does not repay.
HOURS_PER_WORKER = 25
MAX_WORKER_FAILURES = 3

type FileContents = dict[str, bytes]
type FitFunction = Callable[[TrainingData, Path], Iterator[None]]
"""Writes files into a directory, skipping those that exist, and yields whenever a checkpoint is due."""


def run_fit(fit: FitFunction, training: TrainingData, checkpoints_uri: str, cluster: Cluster) -> FileContents:
    """Return the files that `fit` writes, by name. A rerun with the same `checkpoints_uri` resumes."""
    settings = training.settings.train
    gpu_nodes = cluster.select_gpu_nodes(settings.device, "train.device")
    nodes = gpu_nodes or cluster.list_cpu_nodes()
    max_worker_count = sum(node.gpus for node in gpu_nodes) if gpu_nodes else len(nodes)
    hours = sum(example.covered_s for example in training.examples) / 3600
    worker_count = settings.workers or max(1, min(max_worker_count, math.ceil(hours / HOURS_PER_WORKER)))
    worker_count = min(worker_count, len(training.examples))
    cpus = _compute_cpus_per_worker([node.cpus for node in nodes], worker_count)
    if gpu_nodes:
        cpus = min(cpus, *(node.cpus // node.gpus for node in gpu_nodes))
    device, gpus = (CPU, 0) if gpu_nodes is None else (CUDA, 1)
    write_files = partial(fit, replace(training, device=device, threads=max(1, int(cpus))))
    if worker_count == 1:
        [files] = cluster.map(_fit_in_task, [write_files], "Training", cpus, gpus)
        return files
    # Ray Train logs nothing while it waits for resources, so an empty task waits for them first.
    cluster.map(bool, [None], "Finding room to train", cpus, gpus)
    return _fit_with_ray_train(write_files, checkpoints_uri, cluster, worker_count, cpus, use_gpu=gpus > 0)


def _fit_with_ray_train(
    write_files: Callable[[Path], Iterator[None]],
    checkpoints_uri: str,
    cluster: Cluster,
    worker_count: int,
    cpus: float,
    use_gpu: bool,
) -> FileContents:
    log.info("Training on %d workers with Ray Train", worker_count)
    from ray import train
    from ray.train.xgboost import XGBoostTrainer

    arrow_filesystem, path = filesystem.get_arrow_filesystem(checkpoints_uri)
    label_selector = build_exclusion_selector(cluster.unhealthy_node_ids) if use_gpu else CPU_NODE_SELECTOR
    trainer = XGBoostTrainer(
        _fit_on_train_worker,
        train_loop_config={"write_files": write_files},
        scaling_config=train.ScalingConfig(
            num_workers=worker_count,
            use_gpu=use_gpu,
            resources_per_worker={"CPU": cpus},
            label_selector=dict(label_selector) or None,
        ),
        run_config=train.RunConfig(
            name=filesystem.get_basename(path),
            storage_path=filesystem.get_parent_uri(path),
            storage_filesystem=arrow_filesystem,
            failure_config=train.FailureConfig(max_failures=MAX_WORKER_FAILURES),
            checkpoint_config=train.CheckpointConfig(num_to_keep=1),
        ),
    )
    try:
        with report_progress("Training", 1, cluster.stage_s):
            checkpoint = trainer.fit().checkpoint
    except train.TrainingFailedError as error:
        cause = next(iter(getattr(error, "worker_failures", {}).values()), error)
        first_line, _, _ = str(cause).partition("\n")
        raise KndarError(f"training failed: {first_line}") from error
    with checkpoint.as_directory() as directory:
        return _read_files(directory)


def _compute_cpus_per_worker(node_cpus: list[int], worker_count: int) -> float:
    """Return the largest CPU request with which `worker_count` workers fit on nodes of `node_cpus` cores."""
    for cpus in range(max(node_cpus, default=1), 0, -1):
        if sum(total // cpus for total in node_cpus) >= worker_count:
            return cpus
    # With more workers than cores, half of an even split is requested, which fits however nodes differ.
    even_split = math.floor(100 * sum(node_cpus) / worker_count) / 100
    return even_split / 2 or 1


def _fit_in_task(write_files: Callable[[Path], Iterator[None]]) -> FileContents:
    with tempfile.TemporaryDirectory() as directory:
        for _ in write_files(Path(directory)):
            pass  # a single task takes no checkpoints
        return _read_files(directory)


def _fit_on_train_worker(config: dict[str, Any]) -> None:
    from ray import train

    with tempfile.TemporaryDirectory() as directory:
        if previous_checkpoint := train.get_checkpoint():
            with previous_checkpoint.as_directory() as checkpoint_directory:
                shutil.copytree(checkpoint_directory, directory, dirs_exist_ok=True)
        is_rank_zero = train.get_context().get_world_rank() == 0  # all workers hold the same files
        for _ in config["write_files"](Path(directory)):
            train.report({}, checkpoint=train.Checkpoint.from_directory(directory) if is_rank_zero else None)


def _read_files(directory: str) -> FileContents:
    return {file.name: file.read_bytes() for file in Path(directory).iterdir()}
