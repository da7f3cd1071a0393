"""Time every command and the Python API on two input sizes, and write the table of docs/performance.md.

python benchmarks/commands.py
"""

import tempfile
import time
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import publish_table, run_kndar

from kndar import api
from kndar.demo.action_script import ACTIONS, DRIVING
from kndar.demo.gaze_dataset import write_gaze_dataset
from kndar.demo.sample_video import generate_sample_video

SAMPLE_HZ = 15
MOVING_JOINTS = ("left_elbow", "right_elbow", "left_wrist", "right_wrist", "head")
ACTION_INTERVAL_S = 20
SHOULDER_WIDTH_PX = 120
NECK_POSITION_PX = (320, 160)
GAZE_IMAGES_PER_DRIVER = 8
VEHICLE_COUNT = 10
FILES_PER_TRIP = 5


class InputSize(NamedTuple):
    """The sizes of all synthetic datasets of one measurement."""

    driver_count: int
    trip_minutes: int
    gaze_driver_count: int
    video_count: int
    listed_file_count: int


SMALL = InputSize(driver_count=4, trip_minutes=3, gaze_driver_count=2, video_count=2, listed_file_count=1000)
LARGE = InputSize(
    driver_count=8, trip_minutes=15, gaze_driver_count=20, video_count=20, listed_file_count=10_000
)


def generate_keypoints(times_s, duration_s, rng):
    """Return the key point columns of a driver who performs a random action every `ACTION_INTERVAL_S`.

    Also return those actions, as (class_id, start_s, end_s).
    """
    trajectories = {joint: np.tile(getattr(DRIVING, joint)[:2], (len(times_s), 1)) for joint in MOVING_JOINTS}
    actions = []
    for start_s in np.arange(5, duration_s - 10, ACTION_INTERVAL_S):
        class_id = rng.choice(list(ACTIONS))
        end_s = start_s + rng.uniform(3, 9)
        actions.append((class_id, start_s, end_s))
        envelope = np.interp(times_s, (start_s, start_s + 1, end_s - 1, end_s), (0, 1, 1, 0))[:, None]
        for joint, trajectory in trajectories.items():
            displacement = np.subtract(getattr(ACTIONS[class_id], joint), getattr(DRIVING, joint))
            trajectory += envelope * displacement[:2]
    trajectories["nose"] = trajectories.pop("head")
    trajectories |= {"left_shoulder": (0.5, 0), "right_shoulder": (-0.5, 0)}

    columns = {}
    for joint, trajectory in trajectories.items():
        offset = rng.normal(0, 0.04, 2)
        noise = rng.normal(0, 0.01, (len(times_s), 2))
        positions_px = SHOULDER_WIDTH_PX * (trajectory + offset + noise) + NECK_POSITION_PX
        columns |= {f"{joint}_x": positions_px[:, 0], f"{joint}_y": positions_px[:, 1]}
    return columns, actions


def write_table_dataset(directory, driver_count, trip_minutes):
    """Write one trip for each driver, with key points and an accelerometer that records only noise."""
    directory.mkdir()
    manifest_lines = ["video_id,driver,view,kind,path,width,height"]
    label_lines = []
    duration_s = trip_minutes * 60
    times_s = np.arange(duration_s * SAMPLE_HZ) / SAMPLE_HZ
    for video_id in range(driver_count):
        rng = np.random.default_rng(video_id)
        keypoints, actions = generate_keypoints(times_s, duration_s, rng)
        label_lines += [
            f"{video_id} {class_id} {start_s} {end_s:.1f}" for class_id, start_s, end_s in actions
        ]
        accelerations = {f"acc_{axis}": rng.normal(0, 1, len(times_s)) for axis in "xyz"}
        for view, kind, columns in (("dash", "keypoints", keypoints), ("box", "sensors", accelerations)):
            file_name = f"{video_id}-{view}.parquet"
            pq.write_table(pa.table({"t_s": times_s, **columns}), directory / file_name)
            manifest_lines.append(f"{video_id},d{video_id},{view},{kind},{file_name},640,360")
    (directory / "recordings.csv").write_text("\n".join(manifest_lines))
    (directory / "labels.txt").write_text("\n".join(label_lines))


def write_dashcam_directory(directory, file_count, content):
    """Write `file_count` files with dashcam names, round-robin over the vehicles. Trips start hourly."""
    for index in range(file_count):
        index_in_vehicle, vehicle_index = divmod(index, VEHICLE_COUNT)
        hours, minutes = divmod(index_in_vehicle, FILES_PER_TRIP)
        started_at = datetime(2027, 1, 4) + timedelta(hours=hours, minutes=minutes)
        vehicle_directory = directory / f"van {vehicle_index}"
        vehicle_directory.mkdir(parents=True, exist_ok=True)
        (vehicle_directory / f"{started_at:%Y%m%d_%H%M%S}_NI.mp4").write_bytes(content)


def measure_video_commands(directory, size):
    """Yield the row name and the duration in seconds of each command on a directory of dashcam files."""
    videos = directory / "videos"
    placeholders = directory / "placeholders"
    write_dashcam_directory(videos, size.video_count, generate_sample_video(15))
    write_dashcam_directory(placeholders, size.listed_file_count, b"0")
    store_option = ("--out", directory / "video-store")
    commands = {
        "`inspect`, of a directory of 1,000 files": ("inspect", placeholders),
        "zero-shot `predict`, of 2 videos": ("predict", videos, *store_option),
        "`export --format clips`, of those": ("export", videos, "--format", "clips", *store_option),
    }
    for row_name, arguments in commands.items():
        yield row_name, run_kndar(*arguments).elapsed_s


def measure_table_commands(directory, trips, store, size):
    """Yield the row name and the duration in seconds of each command on `trips`, and of the gaze commands.

    The commands run in dependency order, so that none repeats or includes the work of another.
    """
    gaze_training_set = directory / "gaze-train"
    gaze_test_set = directory / "gaze-test"
    write_gaze_dataset(str(gaze_training_set), range(size.gaze_driver_count), GAZE_IMAGES_PER_DRIVER)
    write_gaze_dataset(str(gaze_test_set), range(100, 100 + size.gaze_driver_count), GAZE_IMAGES_PER_DRIVER)
    store_option = ("--out", store)
    nightly_store_option = ("--out", directory / "nightly-store")

    def measure_row(command, *arguments, suffix=""):
        return f"`{command}`{suffix}", run_kndar(*command.split(), *arguments).elapsed_s

    yield measure_row("inspect", trips)
    yield measure_row("extract", trips, *store_option)
    yield measure_row("train", trips, *store_option)
    yield measure_row("predict", trips, *store_option)
    yield measure_row("evaluate", trips / "labels.txt", trips)
    yield measure_row("crossval --folds 2", trips, *store_option)
    yield measure_row("render --event 1", trips, "--video-id", 0, *store_option)
    yield measure_row("models list", *store_option)
    yield measure_row("nightly", trips, *nightly_store_option)
    yield measure_row("nightly", trips, *nightly_store_option, suffix=", with nothing new")
    yield measure_row("prune", trips, *store_option)
    yield measure_row("gestures teach", trips, *store_option)
    yield measure_row("gestures count", trips, *store_option)
    yield measure_row("identity fit --set identity.epochs=10", trips, *store_option)
    yield measure_row("identity enrol", trips, *store_option)
    yield measure_row("identity identify", trips, *store_option)
    yield measure_row("identity explain", trips, *store_option)
    yield measure_row("gaze train --set gaze.epochs=2", gaze_training_set, *store_option)
    yield measure_row("gaze evaluate", gaze_test_set, *store_option)
    yield measure_row("export --format boris", trips, *store_option)
    yield measure_row("erase d0 --delete", *nightly_store_option)


def measure_api_calls(trips, store):
    """Yield the row name and the duration in seconds of each API call, on a store that has models."""
    gesture_settings = api.load_settings([], ["gestures.strictness=1.1"])
    calls = {
        "`api.inspect`": lambda: api.inspect(trips),
        "`api.predict`, of one driver": lambda: api.predict(
            trips, out=store, selection=api.Selection(["d1"])
        ),
        "`api.evaluate`": lambda: api.evaluate(trips / "labels.txt", trips),
        "`api.count_gestures`": lambda: api.count_gestures(trips, out=store, settings=gesture_settings),
    }
    for row_name, call in calls.items():
        start_time = time.perf_counter()
        call()
        yield row_name, time.perf_counter() - start_time


def measure_all(directory, size):
    """Write the datasets of `size` to `directory`, and yield each row name with its duration in seconds."""
    trips = directory / "trips"
    store = directory / "store"
    write_table_dataset(trips, size.driver_count, size.trip_minutes)
    yield from measure_table_commands(directory, trips, store, size)
    yield from measure_video_commands(directory, size)
    yield from measure_api_calls(trips, store)


def main():
    durations_s = defaultdict(list)
    for size in (SMALL, LARGE):
        with tempfile.TemporaryDirectory() as scratch_directory:
            for row_name, elapsed_s in measure_all(Path(scratch_directory), size):
                print(row_name, f"{elapsed_s:.2f}", flush=True)
                durations_s[row_name].append(elapsed_s)
    rows = [
        [row_name, f"{small_s:.2f}", f"{large_s:.2f}", f"{large_s / small_s:.1f}x"]
        for row_name, (small_s, large_s) in durations_s.items()
    ]
    publish_table("performance.md", "commands", ["", "small, s", "ten times that, s", "growth"], rows)


if __name__ == "__main__":
    main()
