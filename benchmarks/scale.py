"""Measure time and memory on large synthetic inputs, and write the table of docs/performance.md.

python benchmarks/scale.py ONE_MINUTE_VIDEO --bucket s3://NAME    # requires ffmpeg
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import numpy as np
import xgboost
from common import publish_table, run_kndar

from kndar.catalog.table_metadata import VideoTableMetadata
from kndar.config import Settings, TrainSettings
from kndar.core.spans import WHOLE_RECORDING
from kndar.core.types import Segment, Span
from kndar.datasets.dataset import Recording, Source
from kndar.datasets.loader import load_dataset
from kndar.datasets.time_steps import compute_step_targets
from kndar.decoding.decoder import Timeline
from kndar.decoding.fitting import fit_decoder
from kndar.features.columns import parse_column_metadata
from kndar.features.selection import FeatureRequest
from kndar.pipeline.extraction.extractor import extract_dataset
from kndar.pipeline.extraction.feature_tables import FeatureTask, write_feature_table
from kndar.pipeline.lifecycle import open_context
from kndar.pipeline.records import FeatureSummary, SourceArtifacts
from kndar.scorers.boosting import BoosterTrainer
from kndar.scorers.training_data import Split, TrainingData, TrainingExample
from kndar.storage import artifacts, filesystem
from kndar.storage.layout import Store

SETTINGS = Settings()
CLASS_IDS = tuple(range(1, 16))
VIEWS = ("dash", "rear", "right")
SAMPLE_HZ = 6
HOUR_S = 3600
LABEL_INTERVAL_S = 30
TIMED_TREE_COUNT = 30
VIDEOS_PER_DRIVER = 10
UPLOAD_THREAD_COUNT = 16


def measure_call_s(function, *arguments, **options):
    """Call `function`, and return the wall time in seconds."""
    start_time = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start_time


def build_labelled_recording(hours, video_id=1):
    """Return a recording without sources, with a label of 5 to 17 s every `LABEL_INTERVAL_S` seconds."""
    labels = []
    for start_s in range(10, hours * HOUR_S - LABEL_INTERVAL_S, LABEL_INTERVAL_S):
        class_id = CLASS_IDS[start_s // LABEL_INTERVAL_S % len(CLASS_IDS)]
        duration_s = 5 + start_s % 13
        labels.append(Segment(video_id, class_id, start_s, start_s + duration_s))
    return Recording(video_id, str(video_id), (), tuple(labels), WHOLE_RECORDING)


def measure_extraction(video, minutes, scratch_directory):
    """Loop the one-minute `video` to `minutes`, and return the `CommandMeasurement` of `extract` on it."""
    dataset = scratch_directory / f"{minutes}-minutes"
    dataset.mkdir()
    input_options = ["-stream_loop", str(minutes - 1), "-i", video]
    subprocess.run(["ffmpeg", "-v", "error", *input_options, "-c", "copy", dataset / "a.mp4"], check=True)
    (dataset / "recordings.csv").write_text("video_id,driver,view,path\n1,ann,dash,a.mp4")
    return run_kndar("extract", dataset, "--out", dataset / "store", measure_memory=True)


def measure_feature_computation_s(keypoints_uri, features_uri):
    """Return the time to write a feature table in which each of `VIEWS` has the same key points."""
    sources = [Source(view, "video", "", None) for view in VIEWS]
    source_artifacts = tuple(SourceArtifacts(source, {"keypoints": keypoints_uri}) for source in sources)
    task = FeatureTask(1, source_artifacts, SETTINGS)
    return measure_call_s(write_feature_table, (task, features_uri))


def measure_training(features_uri, hours):
    """Train on `hours` copies of a one-hour feature table.

    Return the peak memory in MB, and the time of one fit divided by that of the same call to plain XGBoost.
    """
    examples = tuple(
        TrainingExample(
            recording=build_labelled_recording(1, video_id),
            group=str(video_id),
            features_uri=features_uri,
            covered_s=HOUR_S,
            near_label_s=HOUR_S,
        )
        for video_id in range(hours)
    )
    catalog = parse_column_metadata(artifacts.read_schema(features_uri))

    def create_trainer(view, tree_count):
        columns = [column for column in catalog if column.stream.view == view]
        settings = Settings(train=TrainSettings(trees=tree_count))
        return BoosterTrainer(TrainingData(examples, CLASS_IDS, settings, threads=2), columns)

    validation_groups = frozenset(str(video_id) for video_id in range(0, hours, 3))
    for view in VIEWS:
        create_trainer(view, tree_count=1).fit_split(Split(frozenset(), (validation_groups,)))
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    trainer = create_trainer(VIEWS[0], TIMED_TREE_COUNT)
    kndar_s = measure_call_s(trainer.fit_split, Split(frozenset(), ()))

    def train_plain_xgboost():
        rows = trainer.rows
        matrix = xgboost.QuantileDMatrix(rows.features, rows.targets, max_bin=trainer.parameters["max_bin"])
        xgboost.train(trainer.parameters | {"max_depth": 3}, matrix, TIMED_TREE_COUNT)

    return peak_mb, kndar_s / measure_call_s(train_plain_xgboost)


def measure_decoding_s(hours):
    """Return the time to decode `hours` of noisy class probabilities, from each of `VIEWS`, into events."""
    recording = build_labelled_recording(hours)
    duration_s = hours * HOUR_S
    targets = compute_step_targets(recording, CLASS_IDS, np.arange(duration_s * SAMPLE_HZ) / SAMPLE_HZ)
    class_count = len(CLASS_IDS) + 1  # including the background
    one_hot_targets = np.eye(class_count)[targets]
    noise_per_second = np.random.default_rng(0).dirichlet([0.3] * class_count, (len(VIEWS), duration_s))
    probabilities = {
        str(view_index): (0.4 * one_hot_targets + 0.6 * noise).astype(np.float32)
        for view_index, noise in enumerate(noise_per_second.repeat(SAMPLE_HZ, axis=1))
    }
    decoder = fit_decoder([recording], [], CLASS_IDS, SAMPLE_HZ, SETTINGS.decoder)
    timeline = Timeline(1, probabilities, np.ones(len(targets), bool))
    return measure_call_s(decoder.decode_events, timeline, SETTINGS.decoder)


def write_empty_objects(uris):
    """Write an empty file at each of `uris`, concurrently."""
    with ThreadPoolExecutor(UPLOAD_THREAD_COUNT) as pool:
        list(pool.map(lambda uri: filesystem.write_bytes(uri, b""), uris))


def measure_cached_extraction_s(bucket, video_count):
    """Return the time of `extract` when all `video_count` videos are cached.

    The videos and their tables are empty objects, since a cache hit opens neither.
    """
    dataset_uri = f"{bucket}/many"
    store = Store(f"{bucket}/many-store")
    manifest = "video_id,driver,view,path\n"
    video_uris = []
    for video_id in range(video_count):
        driver = f"d{video_id // VIDEOS_PER_DRIVER}"
        manifest += f"{video_id},{driver},dash,{driver}/{video_id}.mp4\n"
        video_uris.append(f"{dataset_uri}/{driver}/{video_id}.mp4")
    filesystem.write_bytes(f"{dataset_uri}/recordings.csv", manifest.encode())
    write_empty_objects(video_uris)

    video_metadata = [VideoTableMetadata(size_px=(1920, 1080), duration_s=60)] * video_count
    feature_summaries = [FeatureSummary(duration_s=60, observed=(Span(0, 60),))] * video_count
    with (
        open_context(store.uri, SETTINGS) as context,
        mock.patch("kndar.pipeline.extraction.videos.compute_video_tables", return_value=video_metadata),
        mock.patch.object(context.cluster, "try_map", return_value=feature_summaries),
    ):
        request = FeatureRequest(load_dataset(dataset_uri, SETTINGS.dataset), SETTINGS)
        recordings = extract_dataset(context, request)
    write_empty_objects(recording.features_uri for recording in recordings)
    write_empty_objects(recording.files[0].keypoints for recording in recordings)

    measurement = run_kndar("extract", dataset_uri, "--out", store.uri)
    assert [stream["status"] for stream in measurement.result["streams"]] == ["cached"] * video_count
    return measurement.elapsed_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video")
    parser.add_argument("--bucket", required=True, help="the URI of an existing bucket to write to")
    arguments = parser.parse_args()

    help_command = [sys.executable, "-m", "kndar", "--help"]
    help_s = min(measure_call_s(subprocess.run, help_command, capture_output=True) for _ in range(3))
    with tempfile.TemporaryDirectory() as scratch_directory:
        one_minute = measure_extraction(arguments.video, 1, Path(scratch_directory))
        one_hour = measure_extraction(arguments.video, 60, Path(scratch_directory))
        features_uri = f"{scratch_directory}/features.parquet"
        features_s = measure_feature_computation_s(one_hour.result["streams"][0]["keypoints"], features_uri)
        # In a new process, the peak memory is that of training alone.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            training_mb, fit_time_ratio = pool.submit(measure_training, features_uri, hours=50).result()
    measure_decoding_s(hours=1)  # triggers Numba's compilation
    decoding_times = ", ".join(f"{measure_decoding_s(hours):.2f}" for hours in (1, 10, 40))
    cached_extraction_s = measure_cached_extraction_s(arguments.bucket, video_count=10_000)

    worker_memory = f"{one_minute.peak_worker_mb:.0f} and {one_hour.peak_worker_mb:.0f} MB"
    rows = [
        ["`kndar --help`", f"{help_s:.2f} s"],
        ["a worker's memory, on a video of 1 and of 60 minutes", worker_memory],
        ["`extract` on those two videos", f"{one_minute.elapsed_s:.0f} and {one_hour.elapsed_s:.0f} s"],
        ["features for an hour of three views, read and written", f"{features_s:.1f} s"],
        ["a training worker's memory, on 50 hours of three views", f"{training_mb / 1024:.1f} GB"],
        ["one fit on those, against plain XGBoost", f"{fit_time_ratio:.2f}x the time"],
        ["events from 1, 10 and 40 hours of three views' scores", f"{decoding_times} s"],
        ["`extract` with nothing new among 10,000 videos in MinIO", f"{cached_extraction_s:.0f} s"],
    ]
    publish_table("performance.md", "scale", ["", "measured"], rows)


if __name__ == "__main__":
    main()
