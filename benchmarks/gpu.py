"""Measure a GPU node: `predict` as a whole job, its utilisation, and the limits of decoders and networks.

python benchmarks/gpu.py VIDEO... [--video-count 320] [--set video.nvdec=false]

The dataset is `--video-count` links to the given videos. The exit status is 1 if the GPU's key points or
embeddings disagree with the CPU's.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from kndar.config import Settings, load_settings
from kndar.core.devices import CPU, CUDA
from kndar.datasets.dataset import Source
from kndar.doctor.gpu import MIN_AGREEMENT
from kndar.execution.worker_allocation import MAX_WORKERS_PER_GPU, SHARDS_PER_BATCH
from kndar.models.siglip import IMAGE_SIZE_PX, embed_images
from kndar.pipeline.extraction.shard import ShardTask, read_shards, select_decoder_options
from kndar.pose.keypoints import compute_agreement, to_joint_array
from kndar.pose.weights import IRIS, NETWORKS, read_weights
from kndar.readers.embedding import CROPS_PER_GPU_BATCH
from kndar.readers.iris import IrisReader
from kndar.readers.pose import BlazePose
from kndar.readers.scene import BODY, SceneReader
from kndar.readers.video_analysis import Shard, analyze_video
from kndar.video.reader import open_video

COMPARED_S = 10
MIN_EMBEDDING_COSINE = 0.99
DECODE_WARM_UP_S = 4
DECODE_TIMING_S = 3
NETWORK_TIMING_S = 0.5
GPU_METRICS = ("utilization.gpu", "utilization.decoder", "memory.used")

Metrics = dict[str, Any]


@contextmanager
def measure_utilisation() -> Iterator[Metrics]:
    """Yield a dict that holds the utilisation of the CPUs and the first GPU once the block has ended."""
    query = f"--query-gpu={','.join(GPU_METRICS)}"
    command = ["nvidia-smi", "--id=0", query, "--format=csv,noheader,nounits", "--loop-ms=250"]
    metrics: Metrics = {}
    psutil.cpu_percent()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as monitor:
        try:
            yield metrics
        finally:
            monitor.terminate()
        kernels, decoders, memory_mib = np.loadtxt(monitor.stdout, delimiter=",", ndmin=2).T
    metrics["cpu_percent"] = round(psutil.cpu_percent())
    metrics["gpu_kernel_percent"] = round(kernels.mean())
    metrics["gpu_decoder_percent"] = round(decoders.mean())
    metrics["gpu_peak_memory_gib"] = round(memory_mib.max() / 1024, 1)


def measure_predict(shards: list[Shard], video_count: int, assignments: list[str]) -> Metrics:
    """Time `kndar predict` from an empty store, start-up included."""
    with tempfile.TemporaryDirectory() as directory:
        dataset = Path(directory, "dataset")
        dataset.mkdir()
        manifest_rows = ["video_id,driver,view,path"]
        video_s = 0.0
        for video_id, shard in enumerate(itertools.islice(itertools.cycle(shards), video_count), start=1):
            video = Path(shard.source.uri)
            link = dataset / f"{video_id}{video.suffix}"
            link.symlink_to(video)
            manifest_rows.append(f"{video_id},{video.stem},dash,{link.name}")
            video_s += shard.analysis.metadata.header_duration_s
        (dataset / "recordings.csv").write_text("\n".join(manifest_rows))
        command = [sys.executable, "-m", "kndar", "predict", dataset, "--out", f"{directory}/store", "--json"]
        command += [f"--set={assignment}" for assignment in assignments]
        with measure_utilisation() as utilisation:
            start_s = time.perf_counter()
            output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
            wall_s = time.perf_counter() - start_s
        summary = json.loads(Path(json.loads(output)["summary"]).read_text())
    return {
        "video_s": round(video_s),
        "wall_s": round(wall_s, 1),
        "video_s_per_s": round(video_s / wall_s, 1),
        "recordings": summary["recordings"],
        "stage_s": {stage: round(duration_s, 1) for stage, duration_s in summary["stage_s"].items()},
        **utilisation,
    }


def decode_samples(settings: Settings, device: str, shards: list[Shard], start_time_s: float) -> float:
    """Decode the samples of `shards` on a thread each, and return the seconds of video decoded a second."""
    if device == CUDA:
        import torch

        torch.zeros(1, device=CUDA)  # NVDEC uses torch's context
    options = select_decoder_options(settings, device)
    sample_hz = settings.video.sample_hz

    def count_samples(video: Any) -> int:
        sample_count = 0
        while True:
            for frame in video.sample_frames(0, video.metadata.header_duration_s, sample_hz):
                if frame.is_hardware_decoded != (device == CUDA):
                    sys.exit("NVDEC is not available, or does not support these videos")
                if time.time() > start_time_s + DECODE_TIMING_S:
                    return sample_count
                if time.time() > start_time_s:
                    sample_count += 1

    with ExitStack() as stack, ThreadPoolExecutor(len(shards)) as executor:
        videos = [
            stack.enter_context(open_video(shard.source.uri, shard.analysis.metadata, options=options))
            for shard in shards
        ]
        return sum(executor.map(count_samples, videos)) / sample_hz / DECODE_TIMING_S


def measure_decoders(shards: list[Shard], settings: Settings) -> Metrics:
    """Return the seconds of video a second that all CPU cores, and NVDEC, decode with no other work."""
    metrics = {}
    configurations = [(CPU, len(os.sched_getaffinity(0)), 1), (CUDA, MAX_WORKERS_PER_GPU, SHARDS_PER_BATCH)]
    for device, worker_count, stream_count in configurations:
        decode = partial(decode_samples, settings.override_values({"video.nvdec": device == CUDA}), device)
        streams = itertools.islice(itertools.cycle(shards), worker_count * stream_count)
        batches = list(itertools.batched(streams, stream_count, strict=True))
        with ProcessPoolExecutor(worker_count, get_context("spawn")) as pool:
            # A first pass ends at once; it starts the workers and loads their libraries.
            list(pool.map(partial(decode, start_time_s=0), batches))
            rates = pool.map(partial(decode, start_time_s=time.time() + DECODE_WARM_UP_S), batches)
            metrics[f"{device}_video_s_per_s"] = round(sum(rates), 1)
    return metrics


def measure_networks(settings: Settings) -> Metrics:
    """Return the crops a second that each network processes in full batches, with no other work."""
    import torch

    from kndar.pose.torch_network import TorchNetwork
    from kndar.pose.torch_runtime import BATCH_SIZE, CudaGraph

    def measure_rate(run_batch: Callable[[Any], object], batch_size: int, size_px: int) -> int:
        images = torch.rand(batch_size, 3, size_px, size_px, device=CUDA)
        run_batch(images)
        torch.cuda.synchronize()
        batch_count = 0
        start_s = time.perf_counter()
        while time.perf_counter() < start_s + NETWORK_TIMING_S:
            run_batch(images)
            torch.cuda.synchronize()
            batch_count += 1
        return round(batch_count * batch_size / (time.perf_counter() - start_s))

    metrics = {}
    with torch.inference_mode():
        for network in (*NETWORKS, IRIS):
            module = TorchNetwork(read_weights(network, settings.pose.weights)).to(CUDA)
            graph = CudaGraph(module, network.size_px)
            metrics[network.file_name] = measure_rate(graph, BATCH_SIZE, network.size_px)
    metrics["siglip"] = measure_rate(partial(embed_images, device=CUDA), CROPS_PER_GPU_BATCH, IMAGE_SIZE_PX)
    return metrics


def read_first_seconds(settings: Settings, device: str, shard: Shard) -> list[Any]:
    """Return the pose, iris and scene tables of the first `COMPARED_S` seconds."""
    short_shard = Shard(shard.source, shard.analysis, 0, COMPARED_S)
    [result] = read_shards([ShardTask(short_shard, [BlazePose, IrisReader, SceneReader])], settings, device)
    if isinstance(result, Exception):
        raise result
    return result.tables


def compare_with_cpu(shards: list[Shard], settings: Settings) -> Metrics:
    """Return how closely the GPU's tables agree with the CPU's, for the same decoded pixels."""
    settings = settings.override_values({"video.nvdec": True})
    with ProcessPoolExecutor(len(shards), get_context("spawn")) as pool:
        cpu_results = pool.map(partial(read_first_seconds, settings, CPU), shards)
        gpu_results = [read_first_seconds(settings, CUDA, shard) for shard in shards]
    agreements = []
    lid_gap_errors = []
    cosines = []
    for gpu_tables, cpu_tables in zip(gpu_results, cpu_results, strict=True):
        poses, irises, scenes = zip(gpu_tables, cpu_tables, strict=True)
        agreements.append(compute_agreement(*map(to_joint_array, poses)))
        lid_gap_errors.extend(np.abs(np.subtract(*(table["left_lid_gap"].to_numpy() for table in irises))))
        gpu_vectors, cpu_vectors = map(get_body_vectors, scenes)
        cosines.extend(gpu_vectors[t_s] @ cpu_vectors[t_s] for t_s in gpu_vectors.keys() & cpu_vectors.keys())
    return {
        "keypoint_agreement": round(float(np.mean(agreements)), 4),
        "median_lid_gap_error": round(float(np.nanmedian(lid_gap_errors)), 5),
        "median_embedding_cosine": round(float(np.median(cosines)), 4),
    }


def get_body_vectors(scene_table: Any) -> dict[float, np.ndarray]:
    """Return the body embeddings in `scene_table` by time."""
    rows = scene_table.to_pylist()
    return {row["t_s"]: np.frombuffer(row[BODY], np.float16).astype(float) for row in rows if row[BODY]}


def main(videos: list[str], video_count: int, assignments: list[str]) -> None:
    """Print each group of metrics as JSON, and exit with an error if the GPU disagrees with the CPU."""
    settings = load_settings([], assignments)
    sources = [Source("dash", "video", os.path.abspath(video), "1") for video in videos]
    shards = [
        Shard(source, analyze_video(source, settings, locate_driver=True), 0, np.inf) for source in sources
    ]
    print("predict", json.dumps(measure_predict(shards, video_count, assignments)), flush=True)
    print("decoders", json.dumps(measure_decoders(shards, settings)), flush=True)
    agreement = compare_with_cpu(shards, settings)
    print("agreement", json.dumps(agreement), flush=True)
    print("crops_per_s", json.dumps(measure_networks(settings)), flush=True)
    if agreement["keypoint_agreement"] < MIN_AGREEMENT:
        sys.exit(f"keypoint_agreement is below {MIN_AGREEMENT}")
    if agreement["median_embedding_cosine"] < MIN_EMBEDDING_COSINE:
        sys.exit(f"median_embedding_cosine is below {MIN_EMBEDDING_COSINE}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+")
    parser.add_argument("--video-count", type=int, default=320)
    parser.add_argument("--set", dest="assignments", action="append", default=[], metavar="KEY=VALUE")
    main(**vars(parser.parse_args()))
