"""Checks that a GPU gives the CPU's key points, decodes video and trains, and a measure of its speed."""

import json
import re
import time
from functools import partial
from pathlib import Path

import numpy as np

from kndar.config import Settings
from kndar.core.arrays import Floats
from kndar.core.devices import CPU, CUDA
from kndar.core.errors import KndarError
from kndar.doctor.check import Check, run_check
from kndar.doctor.sample_shard import create_sample_shard
from kndar.execution.nodes import Node, detect_gpu_error
from kndar.execution.worker_allocation import SHARDS_PER_BATCH
from kndar.pipeline.extraction.shard import ShardTask, read_shards, select_decoder_options
from kndar.pose.keypoints import AGREEMENT_TOLERANCE, compute_agreement, to_joint_array
from kndar.readers.pose import BlazePose
from kndar.readers.video_analysis import Shard
from kndar.video.reader import open_video

SAMPLE_S = 10
MIN_AGREEMENT = 0.97
DRIVER_FILE = Path("/proc/driver/nvidia/version")
MIN_DRIVER_VERSION = 580
UPGRADE_FIX = (
    f"use NVIDIA's driver {MIN_DRIVER_VERSION} or later, a Turing or newer GPU, and torch's CUDA build"
)
USE_CPU_FIX = "set pose.device=cpu, and please report it"
NVDEC_FIX = "add `video` to NVIDIA_DRIVER_CAPABILITIES, or leave video.nvdec off"


def run_gpu_checks(settings: Settings, node: Node) -> list[Check]:
    """Check the one GPU that Ray assigned to this worker."""
    name = f"{node.name}, GPU"
    driver_check = run_check(f"{name}: driver", UPGRADE_FIX, _check_driver)
    kernel_check = run_check(f"{name}: kernel", UPGRADE_FIX, _check_kernel)
    if not kernel_check.ok:
        return [driver_check, kernel_check]
    return [driver_check, kernel_check, *run_workload_checks(settings, name, CUDA)]


def run_workload_checks(settings: Settings, name: str, device: str) -> list[Check]:
    """Check pose, decoding and training on `device`. Each check's name starts with `name`."""
    with create_sample_shard(settings, SAMPLE_S) as shard:
        cpu_decoding = settings.override_values({"video.nvdec": False})
        return [
            run_check(
                f"{name}: key points", USE_CPU_FIX, partial(_check_keypoints, shard, cpu_decoding, device)
            ),
            run_check(f"{name}: NVDEC", NVDEC_FIX, partial(_check_nvdec, shard, settings, device)),
            run_check(f"{name}: XGBoost", "set train.device=cpu", partial(_check_xgboost, device)),
            run_check(f"{name}: speed", USE_CPU_FIX, partial(_measure_speed, shard, settings, device)),
        ]


def _check_driver() -> str:
    driver_text = DRIVER_FILE.read_text() if DRIVER_FILE.exists() else ""
    version = re.search(r"\b(?P<major>\d{3})\.\d+(\.\d+)?", driver_text)
    if not version:
        return "its version is not available on this node"
    if int(version["major"]) < MIN_DRIVER_VERSION and detect_gpu_error():
        raise KndarError(f"{version[0]} is too old")
    return version[0]


def _check_kernel() -> str:
    import torch

    if error := detect_gpu_error():
        raise KndarError(error)
    return f"ran on {torch.cuda.get_device_name()}"


def _track_joints(shard: Shard, settings: Settings, device: str, batch_size: int = 1) -> Floats:
    result = read_shards([ShardTask(shard, [BlazePose])] * batch_size, settings, device)[0]
    if isinstance(result, KndarError):
        raise result
    return to_joint_array(result.tables[0])


def _check_keypoints(shard: Shard, settings: Settings, device: str) -> str:
    agreement = compute_agreement(_track_joints(shard, settings, device), _track_joints(shard, settings, CPU))
    description = f"{agreement:.0%} of samples are within {AGREEMENT_TOLERANCE} shoulder widths of the CPU's"
    if agreement < MIN_AGREEMENT:
        raise KndarError(f"only {description}")
    return description


def _check_nvdec(shard: Shard, settings: Settings, device: str) -> str:
    nvdec_settings = settings.override_values({"video.nvdec": True})
    options = select_decoder_options(nvdec_settings, device)
    with open_video(shard.source.uri, shard.analysis.metadata, options=options) as video:
        frame = video.read_key_frame_before(0)
    if frame and frame.is_hardware_decoded:
        return _check_keypoints(shard, nvdec_settings, device)
    if settings.video.nvdec:
        raise KndarError("video.nvdec is true, but the CPU decoded an H.264 sample")
    return "not available, and video.nvdec does not require it"


def _check_xgboost(device: str) -> str:
    import xgboost

    requested_device = device.partition(":")[0]
    booster = xgboost.train({"device": requested_device}, xgboost.DMatrix(np.eye(4), np.arange(4)), 2)
    # Without a usable GPU, XGBoost only logs a warning.
    actual_device = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    if not actual_device.startswith(requested_device):
        raise KndarError(f"it fell back to {actual_device}")
    return f"trained on {actual_device}"


def _measure_speed(shard: Shard, settings: Settings, device: str) -> str:
    start_s = time.perf_counter()
    _track_joints(shard, settings, device, SHARDS_PER_BATCH)
    video_s_per_s = SHARDS_PER_BATCH * SAMPLE_S / (time.perf_counter() - start_s)
    return f"one worker reads {video_s_per_s:.0f} s of low-resolution synthetic video a second"
