"""Measure the accuracy on held-out people, and write the tables of docs/accuracy.md.

python benchmarks/accuracy.py DATA [SECTION...]
"""

import random
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
from background_trips import BACKGROUND_ID_OFFSET, copy_with_background_trips
from common import publish_table, run_kndar, run_sections

from kndar.config import Settings, load_settings
from kndar.pipeline.dataset_loading import open_dataset
from kndar.pipeline.lifecycle import open_context
from kndar.pipeline.predict import predict_held_out
from kndar.pipeline.train import fit_models, prepare_training
from kndar.scorers.training_data import split_groups

PAGE = "accuracy.md"
CABIN_DATASET = "cabin-drivers"
# The number of folds of the learning curve, by the number of training drivers. None is leave-one-out.
FOLD_COUNTS = {1: 8, 2: 8, 4: 4, 8: 4, 16: None}


class Experiment(NamedTuple):
    """A dataset and a preset, with the overlap of two baselines that were measured on the same folds."""

    dataset: str
    preset: str | None = None
    original_overlap: str = ""
    best_other_overlap: str = ""


EXPERIMENTS = [
    Experiment("a1-scores", None, "0.497", "0.655"),
    Experiment("a1-scores", "aicity2024", "0.497", "0.692"),
    Experiment("sktdd", None, "0.102", "0.360"),
    Experiment("utkinect", None, "0.160", "0.439"),
    Experiment(CABIN_DATASET),
    Experiment(CABIN_DATASET, "accurate"),
]


def format_overlap(metrics):
    """Return the overlap in bold, with its 95% interval."""
    lower, upper = metrics["intervals"]["overlap"]
    return f"**{metrics['overlap']:.3f}** ({lower:.2f} to {upper:.2f})"


def build_preset_options(preset):
    """Return the command-line options that select `preset`, which is None for the default settings."""
    return ("--config", preset) if preset else ()


def evaluate_folds(context, inputs, models, folds):
    """Predict each fold's drivers with its model, and return the metrics of the pooled events."""
    return predict_held_out(context, inputs, dict(zip(folds, models, strict=True))).prediction.metrics


def benchmark_crossval(data_directory, store):
    """Cross-validate each of `EXPERIMENTS`."""
    rows = []
    for dataset, preset, original_overlap, best_other_overlap in EXPERIMENTS:
        options = ("--out", store, *build_preset_options(preset))
        metrics = run_kndar("crossval", data_directory / dataset, *options).result["metrics"]
        rows.append(
            [
                f"`{dataset}`, `{preset}`" if preset else f"`{dataset}`",
                original_overlap,
                best_other_overlap,
                format_overlap(metrics),
                f"{metrics['f1']:.3f}",
                f"{metrics['labelled_time']:.3f}",
                f"{metrics['false_events_per_hour']:.0f}",
            ]
        )
    header = ["data", "the original", "best other", "kndar", "F1", "labelled time", "false events an hour"]
    publish_table(PAGE, "crossval", header, rows)


def benchmark_curve(data_directory, store):
    """Measure the learning curve. Each fold's model is trained on a random sample of the other drivers."""
    rows = {training_count: [training_count] for training_count in FOLD_COUNTS}
    for presets in ([], ["accurate"]):
        with open_context(store, load_settings(presets)) as context:
            dataset = open_dataset(data_directory / CABIN_DATASET, context.settings)
            drivers = sorted(recording.driver for recording in dataset.recordings)
            inputs = prepare_training(context, dataset)
            rng = random.Random(0)
            for training_count, row in rows.items():
                folds = split_groups(drivers, FOLD_COUNTS[training_count] or len(drivers))
                samples = [rng.sample(sorted(set(drivers) - fold), training_count) for fold in folds]
                excluded_drivers = [frozenset(drivers) - set(sample) for sample in samples]
                models = fit_models(context, inputs, excluded_drivers)
                row.append(format_overlap(evaluate_folds(context, inputs, models, folds)))
    publish_table(PAGE, "curve", ["drivers with labels", "default", "`accurate`"], rows.values())


def benchmark_background(data_directory, store):
    """Cross-validate after adding a trip without actions for each recording."""
    rows = []
    for dataset, duration_minutes in (("a1-scores", None), ("sktdd", 30)):
        original_directory = data_directory / dataset
        with tempfile.TemporaryDirectory() as scratch_directory:
            extended_directory = Path(scratch_directory, dataset)
            copy_with_background_trips(original_directory, extended_directory, duration_minutes)
            result = run_kndar("crossval", extended_directory, "--out", store).result
            original_trip_metrics = run_kndar("evaluate", result["events"], original_directory).result
        background_filter = [("video_id", ">=", BACKGROUND_ID_OFFSET)]
        false_events = pq.read_table(result["events"], filters=background_filter)
        background_trips = pq.read_table(result["recordings"], filters=background_filter)
        background_hours = background_trips["observed_s"].to_numpy().sum() / 3600
        rows.append(
            [
                f"`{dataset}`",
                f"{background_hours:.1f}",
                f"{original_trip_metrics['overlap']:.3f}",
                f"{result['metrics']['overlap']:.3f}",
                f"{len(false_events) / background_hours:.1f}",
                f"{false_events['confidence'].to_numpy().mean():.2f}" if len(false_events) else "",
            ]
        )
    header = [
        "data",
        "clean hours",
        "overlap on the other trips",
        "on all",
        "false events a clean hour",
        "their confidence",
    ]
    publish_table(PAGE, "quiet", header, rows)


def benchmark_cameras(data_directory, store):
    """Train on three views, and predict with each of them missing."""
    settings = Settings()
    dataset = open_dataset(data_directory / "sktdd", settings)
    views = sorted({source.view for source in dataset.recordings[0].sources})
    folds = split_groups([recording.driver for recording in dataset.recordings], 4)
    rows = []
    with open_context(store, settings) as context:
        models = fit_models(context, prepare_training(context, dataset), folds)

        def compute_overlap(missing_view):
            filtered_dataset = dataset.filter_sources(lambda source: source.view != missing_view)
            inputs = prepare_training(context, filtered_dataset)
            return evaluate_folds(context, inputs, models, folds)["overlap"]

        baseline_overlap = compute_overlap(missing_view=None)
        for view in views:
            overlap = compute_overlap(missing_view=view)
            rows.append([view, f"{overlap:.3f}", f"{overlap / baseline_overlap:.0%}"])
    publish_table(PAGE, "cameras", ["view lost", "overlap", "of the score with all three"], rows)


def benchmark_tracking(data_directory, store):
    """Measure the fraction of samples with a detected driver, in videos with and without one."""
    rows = []
    with tempfile.TemporaryDirectory() as empty_room_dataset:
        Path(empty_room_dataset, "recordings.csv").write_text(
            f"video_id,driver,view,path\n1,none,front,{data_directory}/awkward/nobody.mp4"
        )
        datasets = {f"`{CABIN_DATASET}`": data_directory / CABIN_DATASET, "an empty room": empty_room_dataset}
        for name, dataset in datasets.items():
            streams = run_kndar("extract", dataset, "--out", store).result["streams"]
            nose_x = np.concatenate([pq.read_table(stream["keypoints"])["nose_x"] for stream in streams])
            rows.append([name, len(nose_x), f"{np.mean(~np.isnan(nose_x)):.1%}"])
    publish_table(PAGE, "tracking", ["video", "samples", "with a driver found"], rows)


def benchmark_presets(data_directory, store):
    """Measure the overlap under each speed preset."""
    gestures_directory = data_directory / "gestures"
    commands = [
        ("run", "--train", gestures_directory / "train", "--test", gestures_directory / "test"),
        ("demo",),
    ]
    rows = []
    for preset in ("exact", None, "fast"):
        row = [f"`{preset}`" if preset else "default"]
        for command in commands:
            metrics = run_kndar(*command, "--out", store, *build_preset_options(preset)).result["metrics"]
            row.append(f"{metrics['overlap']:.3f}")
        rows.append(row)
    publish_table(PAGE, "presets", ["preset", "`gestures`", "the demo (synthetic)"], rows)


if __name__ == "__main__":
    run_sections(
        __doc__,
        benchmark_crossval,
        benchmark_curve,
        benchmark_background,
        benchmark_cameras,
        benchmark_tracking,
        benchmark_presets,
    )
