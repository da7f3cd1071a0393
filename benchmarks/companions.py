"""Measure the accuracy and speed of the companion methods, and write the tables into their docs pages.

python benchmarks/companions.py DATA [SECTION...]
"""

import csv
import itertools
import os
import runpy
import shutil
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import av
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from common import publish_table, run_kndar, run_sections
from joint_votes import JointVotes

from kndar.companions.gestures.library import GestureLibrary
from kndar.companions.gestures.metrics import compute_repetition_metrics
from kndar.companions.gestures.spotter import Spotter
from kndar.config import Settings, load_settings
from kndar.core.types import Event, Segment
from kndar.datasets.dataset import Recording, Source
from kndar.datasets.loader import load_dataset
from kndar.datasets.tables.series import read_series
from kndar.demo.cabin_drawing import SIZE_PX
from kndar.demo.gaze_dataset import GAZE_REGIONS, draw_gaze_image, generate_driver, write_gaze_dataset
from kndar.features.base import select_source_readers
from kndar.pipeline.extraction.shard import ShardTask, read_shards
from kndar.pose.joints import JOINTS
from kndar.readers.video_analysis import analyze_video, plan_shards
from kndar.storage.layout import Store
from kndar.video.writer import encode_mp4

TRAJECTORIES_ASSIGNMENT = "features.groups=trajectories"
SHARD_DURATION_S = 60
DRIVING_FOLD_COUNT = 4
PANNING_SIZE_PX = (320, 180)
PANNING_FRAME_RATE_HZ = 10
PANNING_PX_PER_FRAME = 2
YAWN_TRAINING_PAIRS = (("day2", "night2"), ("day1", "day7"), ("day9", "night1"))
# In each rotation of the eight `sktdd` drivers, four are for fitting, two enrol, and two are impostors.
IDENTITY_ROTATION_COUNT = 4
FIT_DRIVER_COUNT = 4
ENROLLED_DRIVER_COUNT = 2
ENROLMENT_END_S = 30
PROBE_START_S = 60
GAZE_TRAINING_SEEDS = range(12)
GAZE_TEST_SEEDS = range(100, 110)


class Excerpt(NamedTuple):
    """A span of `recording` that becomes a recording of `driver` in a derived dataset."""

    driver: str
    recording: Recording
    start_s: float = 0
    end_s: float = np.inf


def load_recordings(path):
    return load_dataset(str(path), Settings().dataset).recordings


def write_excerpt_dataset(directory, excerpts, classes=None):
    """Write a dataset with one recording for each of `excerpts`. It has labels only if `classes` is set."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    manifest_lines = ["video_id,driver,view,kind,path,width,height"]
    label_lines = []
    for video_id, (driver, recording, start_s, end_s) in enumerate(excerpts, start=1):
        for source in recording.sources:
            table = pq.read_table(source.uri).filter((pc.field("t_s") >= start_s) & (pc.field("t_s") < end_s))
            table = table.set_column(0, "t_s", pc.subtract(table["t_s"], pa.scalar(float(start_s))))
            filename = f"{video_id}-{source.view}.parquet"
            pq.write_table(table, directory / filename)
            width, height = source.size_px or ("", "")
            manifest_lines.append(
                f"{video_id},{driver},{source.view},{source.kind},{filename},{width},{height}"
            )
        label_lines += [
            f"{video_id} {label.class_id} {label.start_s - start_s:.2f} {label.end_s - start_s:.2f}"
            for label in recording.labels
            if start_s <= label.start_s < end_s
        ]
    (directory / "recordings.csv").write_text("\n".join(manifest_lines))
    if classes:
        (directory / "labels.txt").write_text("\n".join(label_lines))
        class_lines = [f"{class_id} {name}\n" for class_id, name in classes.names.items()]
        (directory / "classes.txt").write_text("".join(class_lines))
    return directory


def extract_video_table(uri, settings):
    """Run the readers of `settings` in this process on a video of one shard, and return the last table."""
    source = Source("front", "video", uri, "1")
    readers = select_source_readers(source, settings)
    needs_driver = readers[0].get_table_name() == "keypoints"
    [shard] = plan_shards(source, analyze_video(source, settings, needs_driver), SHARD_DURATION_S)
    [result] = read_shards([ShardTask(shard, readers)], settings)
    return result.tables[-1]


@contextmanager
def pin_to_one_core():
    """Restrict this process to one core, and yield a function that returns the elapsed seconds."""
    original_cores = os.sched_getaffinity(0)
    start_time_s = time.perf_counter()
    os.sched_setaffinity(0, {min(original_cores)})
    cv2.setNumThreads(1)
    yield lambda: time.perf_counter() - start_time_s
    os.sched_setaffinity(0, original_cores)


def run_crossval(dataset, store, *options):
    return run_kndar("crossval", dataset, "--out", store, *options).result["metrics"]


def benchmark_hapt(data_directory, store):
    rows = []
    for name, options in (("default", ()), ("`fisher` alone", ("--set", "features.groups=fisher"))):
        metrics = run_crossval(data_directory / "hapt", store, *options)
        rows.append([name, f"{metrics['overlap']:.3f}", f"{metrics['f1']:.3f}"])
    publish_table("motion.md", "hapt", ["features", "overlap", "F1"], rows)


def benchmark_driving(data_directory, store):
    """Cross-validate by trip, and by excerpts of one event each that are assigned to folds in rotation."""
    trip_directory = data_directory / "driving-imu"
    trips = load_dataset(str(trip_directory), Settings().dataset)
    excerpts = []
    for trip in trips.recordings:
        midpoints_s = [
            (label.end_s + next_label.start_s) / 2 for label, next_label in itertools.pairwise(trip.labels)
        ]
        for start_s, end_s in itertools.pairwise([0, *midpoints_s, np.inf]):
            fold_index = len(excerpts) % DRIVING_FOLD_COUNT
            excerpts.append(Excerpt(str(fold_index), trip, start_s, end_s))
    excerpt_directory = write_excerpt_dataset(f"{store}/excerpts", excerpts, trips.classes)

    trip_metrics = run_crossval(trip_directory, store)
    excerpt_metrics = run_crossval(excerpt_directory, store)
    rows = []
    for trip_row, excerpt_row in zip(trip_metrics["per_class"], excerpt_metrics["per_class"], strict=True):
        scores = [f"{row['precision']:.2f} / {row['recall']:.2f}" for row in (trip_row, excerpt_row)]
        rows.append([trip_row["class_name"], trip_row["true_events"], *scores])
    rows.append(["overlap", "", f"{trip_metrics['overlap']:.3f}", f"{excerpt_metrics['overlap']:.3f}"])
    header = ["precision / recall", "events", "held-out trips", "held-out stretches"]
    publish_table("motion.md", "driving", header, rows)


def write_panning_video(source_path, output_path):
    """Write one shard of video from a panning camera, which is the worst case since every point moves."""
    width_px, height_px = PANNING_SIZE_PX
    with av.open(source_path) as container:
        images = [
            frame.to_ndarray(width=400, height=height_px, format="rgb24")
            for frame in container.decode(video=0)
        ]
    frame_count = SHARD_DURATION_S * PANNING_FRAME_RATE_HZ
    panned_images = (
        np.roll(image, PANNING_PX_PER_FRAME * index, axis=1)[:, :width_px].copy()
        for index, image in zip(range(frame_count), itertools.cycle(images[::3]))
    )
    Path(output_path).write_bytes(encode_mp4(panned_images, PANNING_SIZE_PX, PANNING_FRAME_RATE_HZ))


def benchmark_trajectories(data_directory, store):
    options = ("--set", TRAJECTORIES_ASSIGNMENT)
    datasets = ("--train", data_directory / "gestures/train", "--test", data_directory / "gestures/test")
    overlap = run_kndar("run", *datasets, "--out", store, *options).result["metrics"]["overlap"]
    confusion = np.array(run_crossval(data_directory / "egocentric", store, *options)["confusion"]["counts"])
    # The last row is the background class.
    clip_accuracy = confusion.trace() / confusion[:-1].sum()

    video_path = f"{store}/panned.mp4"
    write_panning_video(data_directory / "clips/gestures.mp4", video_path)
    with pin_to_one_core() as get_elapsed_s:
        table = extract_video_table(video_path, load_settings([], [TRAJECTORIES_ASSIGNMENT]))
        real_time_factor = SHARD_DURATION_S / get_elapsed_s()
    megabytes_per_hour = table["trajectories"].nbytes * (3600 / SHARD_DURATION_S) / 1e6
    rows = [
        ["overlap on `gestures/test`", f"{overlap:.3f}"],
        ["clips of `egocentric` given the right class", f"{clip_accuracy:.1%}"],
        ["a panning 320x180 video at 10 fps, on one core", f"{real_time_factor:.1f}x real time"],
        ["trajectories of that video", f"{megabytes_per_hour:.0f} MB an hour"],
    ]
    publish_table("motion.md", "trajectories", ["trajectories alone", "measured"], rows)


def load_keypoint_recordings(path):
    """Return each recording of a dataset with the key points of its only source."""
    return [
        (recording, read_series(recording.sources[0], recording.sources[0].uri, 0, Settings()))
        for recording in load_recordings(path)
    ]


def get_visible_joint_mask(series):
    """Return which of `JOINTS` have an x coordinate in the first frame."""
    return ~np.isnan(series.values[0, :, 0])


def build_spotter_detector(gestures, playback_speed=1):
    """Return a function that detects `gestures` in key points, played at `playback_speed`."""

    def detect_segments(video_id, times_s, xy):
        spotter = Spotter(gestures)
        repetitions = spotter.push_frames(times_s / playback_speed, xy) + spotter.finish()
        return [
            Segment(
                video_id,
                repetition.class_id,
                repetition.start_s * playback_speed,
                repetition.end_s * playback_speed,
            )
            for repetition in repetitions
        ]

    return detect_segments


def build_voting_detector(training_recordings):
    """Return a function like that of `build_spotter_detector` for the baseline, a hard vote of joints."""
    _, first_series = training_recordings[0]
    joint_mask = get_visible_joint_mask(first_series)
    examples = defaultdict(list)
    for recording, series in training_recordings:
        for label in recording.labels:
            start_index, stop_index = np.searchsorted(series.times_s, label.span)
            examples[label.class_id].append(series.values[start_index:stop_index, joint_mask, :2])
    baseline = JointVotes(examples)
    return lambda video_id, times_s, xy: baseline.detect_repetitions(video_id, times_s, xy[:, joint_mask])


def evaluate_detector(detect_segments, keypoint_recordings, class_id=None):
    """Return the repetition metrics of a detector. With `class_id`, labels of other classes are ignored."""
    results = []
    for recording, series in keypoint_recordings:
        labels = [label for label in recording.labels if class_id in (None, label.class_id)]
        segments = detect_segments(recording.video_id, series.times_s, series.values[..., :2])
        result = SimpleNamespace(
            recording=replace(recording, labels=labels),
            events=[Event(segment, 1) for segment in segments],
            duration_s=series.times_s[-1],
        )
        results.append(result)
    return compute_repetition_metrics(results)


def evaluate_single_gestures(gestures, keypoint_recordings):
    """Return the mean metrics of libraries that each contain only one of `gestures`."""
    gesture_metrics = [
        evaluate_detector(build_spotter_detector([gesture]), keypoint_recordings, gesture.class_id)
        for gesture in gestures
    ]
    return {name: np.mean([metrics[name] for metrics in gesture_metrics]) for name in gesture_metrics[0]}


def publish_gesture_accuracy(gestures, training_recordings, evaluation_recordings):
    drivers = sorted({recording.driver for recording, _ in evaluation_recordings})
    validation_drivers = drivers[::2]
    validation_set = []
    test_set = []
    for recording, series in evaluation_recordings:
        subset = validation_set if recording.driver in validation_drivers else test_set
        subset.append((recording, series))

    detector = build_spotter_detector(gestures)
    gestures_without_negatives = [replace(gesture, negative_states=()) for gesture in gestures]
    metrics_by_condition = {
        "**kndar**": evaluate_detector(detector, test_set),
        "kndar, on the 8 people whom its constants were chosen on": evaluate_detector(
            detector, validation_set
        ),
        "a hard vote of joints": evaluate_detector(build_voting_detector(training_recordings), test_set),
        "kndar, played at half speed": evaluate_detector(build_spotter_detector(gestures, 0.5), test_set),
        "kndar, played at double speed": evaluate_detector(build_spotter_detector(gestures, 2), test_set),
        "kndar, taught one gesture only (mean of ten)": evaluate_single_gestures(gestures, test_set),
        "the same, from clips that show nothing else": evaluate_single_gestures(
            gestures_without_negatives, test_set
        ),
    }
    rows = [
        [
            condition,
            f"{metrics['repetition_f1']:.3f}",
            f"{metrics['counts_within_one']:.0%}",
            f"{metrics['untaught_time_reported']:.1%}",
        ]
        for condition, metrics in metrics_by_condition.items()
    ]
    header = ["", "repetition F1", "counts within one", "untaught time reported"]
    publish_table("gestures.md", "counting", header, rows)


def publish_gesture_speed(gestures, keypoint_recordings, command_duration_s):
    total_duration_s = sum(series.times_s[-1] for _, series in keypoint_recordings)
    with pin_to_one_core() as get_elapsed_s:
        evaluate_detector(build_spotter_detector(gestures), keypoint_recordings)
        batch_factor = total_duration_s / get_elapsed_s()

    _, series = keypoint_recordings[0]
    joint_mask = get_visible_joint_mask(series)
    joint_names = list(itertools.compress(JOINTS, joint_mask))
    frames = [dict(zip(joint_names, points[joint_mask].tolist(), strict=True)) for points in series.values]
    spotter = Spotter(gestures)
    with pin_to_one_core() as get_elapsed_s:
        for t_s, joints in zip(series.times_s, frames, strict=True):
            spotter.push(t_s, joints)
        live_factor = series.times_s[-1] / get_elapsed_s()

    real_time_factors = {
        "whole recordings, one core": batch_factor,
        "a frame at a time, one core": live_factor,
        "`kndar gestures count`, with start-up and report": total_duration_s / command_duration_s,
    }
    rows = [[condition, f"{factor:.0f}"] for condition, factor in real_time_factors.items()]
    publish_table("gestures.md", "speed", ["", "times real time"], rows)


def benchmark_gestures(data_directory, store):
    training_directory = data_directory / "msrc12/teach"
    evaluation_directory = data_directory / "msrc12/count"
    run_kndar("gestures", "teach", training_directory, "--out", store)
    count_command = run_kndar("gestures", "count", evaluation_directory, "--out", store)
    gestures = GestureLibrary.read_non_empty(Store(store)).gestures
    evaluation_recordings = load_keypoint_recordings(evaluation_directory)
    publish_gesture_accuracy(gestures, load_keypoint_recordings(training_directory), evaluation_recordings)
    publish_gesture_speed(gestures, evaluation_recordings, count_command.elapsed_s)


def benchmark_yawns(data_directory, store):
    """Train on each of `YAWN_TRAINING_PAIRS`, and evaluate on all other drivers."""
    clip_directory = data_directory / "real-clips"
    drivers = {str(recording.video_id): recording.driver for recording in load_recordings(clip_directory)}
    with open(clip_directory / "truth.csv") as file:
        truth_rows = [row for row in csv.DictReader(file) if row["action"] == "yawning"]
    training_directory = Path(store, "yawns")
    shutil.copytree(clip_directory, training_directory, dirs_exist_ok=True, copy_function=shutil.copyfile)
    (training_directory / "classes.txt").write_text("1 yawning")
    labels_path = Path(store, "yawns.txt")
    yawn_store = Path(store, "yawns-store")
    score_events = runpy.run_path(data_directory.parent / "tools/score-clips")["score"]

    def exclude_drivers(rows, excluded_drivers):
        return [row for row in rows if drivers[str(row["video_id"])] not in excluded_drivers]

    rows = []
    for training_drivers in YAWN_TRAINING_PAIRS:
        label_lines = [
            f"{row['video_id']} 1 {row['start_s']} {row['end_s']}\n"
            for row in truth_rows
            if drivers[row["video_id"]] in training_drivers and row["verdict"] == "yes"
        ]
        labels_path.write_text("".join(label_lines))
        run_kndar("gestures", "teach", training_directory, "--labels", labels_path, "--out", yawn_store)
        events_uri = run_kndar("gestures", "count", clip_directory, "--out", yawn_store).result["events"]
        test_events = exclude_drivers(pq.read_table(events_uri).to_pylist(), training_drivers)
        counts = score_events(test_events, exclude_drivers(truth_rows, training_drivers))["yawning"]
        rows.append([" and ".join(training_drivers), *counts.values()])
    publish_table("gestures.md", "yawns", ["taught by", "found", "missed", "false"], rows)


def evaluate_identity(fit_dataset, enrolment_dataset, probe_dataset, store, *options):
    """Fit, enrol and identify. Return the accuracy and the two rates, and the table of windows."""
    run_kndar("identity", "fit", fit_dataset, "--out", store, *options)
    run_kndar("identity", "enrol", enrolment_dataset, "--out", store, *options)
    result = run_kndar("identity", "identify", probe_dataset, "--out", store, *options).result
    return list(result["metrics"].values()), pq.read_table(result["windows"])


def evaluate_insole_identity(directory, store, prototype_weight):
    """Return the formatted rates, and the fraction of the probe recordings that windows cover."""
    options = ("--set", f"identity.prototype_weight={prototype_weight}")
    probe_dataset = directory / "probe"
    rates, windows = evaluate_identity(
        directory / "train", directory / "enrol", probe_dataset, store, *options
    )
    covered_s = pc.sum(pc.subtract(windows["end_s"], windows["start_s"])).as_py()
    total_duration_s = sum(
        pq.read_table(source.uri)["t_s"][-1].as_py()
        for recording in load_recordings(probe_dataset)
        for source in recording.sources
    )
    return [*(f"{rate:.3f}" for rate in rates), f"{covered_s / total_duration_s:.0%}"]


def evaluate_pose_identity(directory, store):
    """Return the mean rates over `IDENTITY_ROTATION_COUNT` assignments of the drivers to their roles."""
    recordings_by_driver = defaultdict(list)
    for recording in load_recordings(directory):
        recordings_by_driver[recording.driver].append(recording)
    rotation_rates = []
    for rotation in range(IDENTITY_ROTATION_COUNT):
        drivers = np.roll(sorted(recordings_by_driver), ENROLLED_DRIVER_COUNT * rotation).tolist()
        fit_drivers = drivers[:FIT_DRIVER_COUNT]
        probe_drivers = drivers[FIT_DRIVER_COUNT:]
        enrolled_drivers = probe_drivers[:ENROLLED_DRIVER_COUNT]
        fit_excerpts = [
            Excerpt(driver, recording) for driver in fit_drivers for recording in recordings_by_driver[driver]
        ]
        enrolment_excerpts = [
            Excerpt(driver, recordings_by_driver[driver][0], end_s=ENROLMENT_END_S)
            for driver in enrolled_drivers
        ]
        probe_excerpts = [
            Excerpt(driver, recording, start_s=PROBE_START_S)
            for driver in probe_drivers
            for recording in recordings_by_driver[driver]
        ]
        rotation_store = f"{store}/drivers/{rotation}"
        rates, _ = evaluate_identity(
            write_excerpt_dataset(f"{rotation_store}-fit", fit_excerpts),
            write_excerpt_dataset(f"{rotation_store}-enrol", enrolment_excerpts),
            write_excerpt_dataset(f"{rotation_store}-probe", probe_excerpts),
            rotation_store,
        )
        rotation_rates.append(rates)
    return np.mean(rotation_rates, axis=0)


def publish_occlusion_rates(dataset, store):
    _unoccluded_row, *band_rows = run_kndar("identity", "explain", dataset, "--out", store).result[
        "occlusion"
    ]
    rates_by_map = defaultdict(list)
    for row in band_rows:
        rates_by_map[row["map"]].append(f"{row['true_positive_rate']:.2f}")
    header = ["band hidden", "1, the most relevant", 2, 3, 4, 5]
    publish_table(
        "identity.md", "occlusion", header, [[name, *rates] for name, rates in rates_by_map.items()]
    )


def benchmark_identity(data_directory, store):
    insole_directory = data_directory / "insoles"
    ablation_cells = evaluate_insole_identity(insole_directory, store, prototype_weight=0)
    # This model is fitted last, so that it is the current one in the occlusion test.
    default_cells = evaluate_insole_identity(insole_directory, store, prototype_weight=1)
    publish_occlusion_rates(insole_directory / "probe", store)
    pose_rates = evaluate_pose_identity(data_directory / "sktdd", store)
    rows = [
        ["**`insoles`**", *default_cells],
        ["`insoles`, without the prototype loss", *ablation_cells],
        ["`sktdd` drivers", *(f"{rate:.3f}" for rate in pose_rates), ""],
    ]
    header = ["", "accuracy", "true positives", "true negatives", "time covered"]
    publish_table("identity.md", "rates", header, rows)


def train_synthetic_gaze_model(store):
    """Train the store's current gaze model on synthetic drivers, and return its URI."""
    dataset = f"{store}/synthetic-gaze/train"
    write_gaze_dataset(dataset, GAZE_TRAINING_SEEDS, 12)
    return run_kndar("gaze", "train", dataset, "--out", store).result["file"]


def benchmark_regions(_data_directory, store):
    """Measure region accuracy as in the main job: on video, with head boxes from the pose networks."""
    frame_rate_hz = 2
    model_uri = train_synthetic_gaze_model(store)
    true_regions = list(GAZE_REGIONS) * 5
    assignments = [f"gaze.regions.front.{name}={list(box)}" for name, box in GAZE_REGIONS.items()]
    assignments += [f"gaze.model={model_uri}", f"video.sample_hz={frame_rate_hz}"]
    settings = load_settings(["exact"], assignments)
    correct_mask = []
    for seed in GAZE_TEST_SEEDS:
        generator = np.random.default_rng(seed)
        images = []
        for region in true_regions:
            image, _, _ = draw_gaze_image(generate_driver(seed), region, generator)
            images.append(image)
        video_path = f"{store}/synthetic-gaze/{seed}.mp4"
        Path(video_path).write_bytes(encode_mp4(images, SIZE_PX, frame_rate_hz))
        predicted_regions = extract_video_table(video_path, settings)["gaze"].to_pylist()
        correct_mask += [
            predicted == expected for predicted, expected in zip(predicted_regions, true_regions, strict=True)
        ]
    rows = [[f"{len(correct_mask)} frames of ten drivers never seen", f"{np.mean(correct_mask):.1%}"]]
    publish_table("gaze.md", "regions", ["drawn drivers, in the main job", "right region"], rows)


def format_gaze_row(name, metrics):
    """Return a table row. A baseline has only a distance and an angle, and its other cells are empty."""
    formats = {
        "distance": ".3f",
        "angle_deg": ".1f",
        "auc": ".3f",
        "energy_accuracy": ".1%",
        "box_accuracy": ".1%",
        "top_k_box_accuracy": ".1%",
    }
    return [name, *(format(metrics[key], spec) if key in metrics else "" for key, spec in formats.items())]


def benchmark_gaze(data_directory, store):
    goo_result = run_kndar("gaze", "evaluate", data_directory / "gaze", "--out", store, "--folds", 2).result
    goo_metrics = goo_result["metrics"]
    train_synthetic_gaze_model(store)
    test_dataset = f"{store}/synthetic-gaze/test"
    write_gaze_dataset(test_dataset, GAZE_TEST_SEEDS, 20)
    synthetic_metrics = run_kndar("gaze", "evaluate", test_dataset, "--out", store).result["metrics"]
    rows = [
        format_gaze_row("**`gaze`, each figure held out**", goo_metrics),
        format_gaze_row("the image's centre", goo_metrics["baselines"]["image_centre"]),
        format_gaze_row("the mean offset", goo_metrics["baselines"]["mean_offset"]),
        format_gaze_row("**drawn drivers**", synthetic_metrics),
    ]
    header = ["", "distance", "angle, degrees", "AUC", "energy accuracy", "box accuracy", "in the top 3"]
    publish_table("gaze.md", "gaze", header, rows)


if __name__ == "__main__":
    run_sections(
        __doc__,
        benchmark_hapt,
        benchmark_driving,
        benchmark_trajectories,
        benchmark_gestures,
        benchmark_yawns,
        benchmark_identity,
        benchmark_gaze,
        benchmark_regions,
    )
