"""Shared test helpers: access to real data, running the CLI, and small synthetic datasets."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kndar.config import load_settings
from kndar.datasets.dataset import Source
from kndar.features.base import select_source_readers
from kndar.pipeline.extraction.shard import ShardTask, read_shards
from kndar.readers.video_analysis import analyze_video, plan_shards

ROOT = Path(__file__).parent.parent
DATA_DIRECTORY = Path(os.environ.get("KNDAR_TEST_DATA", ROOT.parent / "shared" / "data"))
# It only ends a test that would hang, so it must be far longer than any step takes under CPU contention.
TIMEOUT_S = 600
POLL_INTERVAL_S = 0.1


def wait_until(condition):
    """Call `condition` until its result is truthy, and return that result."""
    deadline = time.monotonic() + TIMEOUT_S
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} did not hold within {TIMEOUT_S} s")
        time.sleep(POLL_INTERVAL_S)
    return result


def skip_or_fail(requirement):
    """Skip the test because `requirement` is missing. In CI, which installs everything, fail it instead."""
    if os.environ.get("CI"):
        pytest.fail(f"requires {requirement}")
    pytest.skip(f"requires {requirement}")


def get_test_data_path(path):
    """Return the absolute path of `path` in `DATA_DIRECTORY`, or call `skip_or_fail` if it does not exist."""
    if not (DATA_DIRECTORY / path).exists():
        skip_or_fail(DATA_DIRECTORY / path)
    return str(DATA_DIRECTORY / path)


class CliResult(NamedTuple):
    """The exit status, the parsed JSON output and the stderr of a command."""

    status: int
    result: dict
    stderr: str


def run_cli(*arguments, env=None, prefix=()):
    """Run `kndar --json` in a subprocess. `env` adds variables, and `prefix` is a wrapper command."""
    command = [*prefix, sys.executable, "-m", "kndar", *map(str, arguments), "--json"]
    process = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=TIMEOUT_S
    )
    assert "Traceback" not in process.stderr, process.stderr
    return CliResult(process.returncode, json.loads(process.stdout), process.stderr)


def read_video(uri, *assignments, **options):
    """Run a video's readers without Ray, and return their tables by name.

    `assignments` are settings as `key=value`, and `options` are fields of `Source`.
    """
    settings = load_settings([], assignments)
    source = Source("front", "video", str(uri), "1", **options)
    readers = select_source_readers(source, settings)
    analysis = analyze_video(source, settings, locate_driver=readers[0].get_table_name() == "keypoints")
    shards = plan_shards(source, analysis, settings.video.shard_s)
    results = read_shards([ShardTask(shard, readers) for shard in shards], settings)
    tables_by_reader = zip(*(result.tables for result in results), strict=True)
    tables = {}
    for reader, shard_tables in zip(readers, tables_by_reader, strict=True):
        table, _metadata = reader.join(shard_tables, analysis)
        tables[reader.get_table_name()] = table
    return tables


def track_keypoints(uri, *assignments, **options):
    """Return the key point table of a video. The arguments are those of `read_video`."""
    return read_video(uri, *assignments, **options)["keypoints"]


REST_POSE = {
    "nose": (320, 100),
    "left_shoulder": (370, 160),
    "right_shoulder": (270, 160),
    "left_elbow": (390, 230),
    "right_elbow": (250, 230),
    "left_wrist": (360, 290),
    "right_wrist": (280, 290),
}
ACTION_TARGETS = {
    1: ("right_wrist", (290, 100)),
    2: ("left_wrist", (350, 100)),
    5: ("right_wrist", (150, 220)),
}
"""The joint that moves during each class, and its position in pixels."""
DEFAULT_ACTIONS = ((1, 5, 10), (2, 16, 21), (1, 28, 32))
"""Three actions, as (class_id, start_s, end_s)."""
SKELETON_SAMPLE_HZ = 6


def build_skeleton_table(actions, seed=0, duration_s=40):
    """Return the key points of a noisy `REST_POSE`, in which a wrist moves during each of `actions`."""
    rng = np.random.default_rng(seed)
    times_s = np.arange(duration_s * SKELETON_SAMPLE_HZ) / SKELETON_SAMPLE_HZ
    body_offset_px = rng.normal(0, 10, 2)
    trajectories = {
        joint: position + body_offset_px + rng.normal(0, 1.5, (len(times_s), 2))
        for joint, position in REST_POSE.items()
    }
    for class_id, start_s, end_s in actions:
        joint, target_position = ACTION_TARGETS[class_id]
        action_mask = (times_s >= start_s) & (times_s < end_s)
        trajectories[joint][action_mask] += np.subtract(target_position, REST_POSE[joint])
    columns = {"t_s": times_s}
    for joint, trajectory in trajectories.items():
        columns[f"{joint}_x"] = trajectory[:, 0]
        columns[f"{joint}_y"] = trajectory[:, 1]
    return pa.table(columns)


def write_dataset(directory, actions_by_driver, views=("dash",), unlabelled=()):
    """Write a key point dataset, and return its path. Each driver has one recording, whose id is their name.

    The drivers in `unlabelled` perform their actions, but have no labels.
    """
    directory.mkdir(parents=True, exist_ok=True)
    manifest_lines = ["video_id,driver,view,kind,path,width,height"]
    label_lines = []
    for driver, actions in actions_by_driver.items():
        for view in views:
            table = build_skeleton_table(actions, seed=list(f"{driver}{view}".encode()))
            pq.write_table(table, directory / f"{driver}-{view}.parquet")
            manifest_lines.append(f"{driver},{driver},{view},keypoints,{driver}-{view}.parquet,640,480")
        if driver not in unlabelled:
            label_lines += [f"{driver} {class_id} {start_s} {end_s}" for class_id, start_s, end_s in actions]
    (directory / "recordings.csv").write_text("\n".join(manifest_lines))
    (directory / "labels.txt").write_text("\n".join(label_lines))
    return str(directory)
