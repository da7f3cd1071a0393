"""Measure accuracy against the number of review decisions, and write the table of docs/review.md.

The decisions are simulated from the labels of `cabin-drivers`.

python benchmarks/review_learning_curve.py DATA
"""

import itertools
import random
from collections import defaultdict
from dataclasses import replace

import numpy as np
from common import publish_table, run_sections

from kndar.config import DEFAULT_SETTINGS
from kndar.core.spans import compute_overlap_s
from kndar.datasets.reviews.labels import apply_reviews
from kndar.datasets.reviews.records import ReviewRecord, create_decision
from kndar.evaluation.metrics import compute_metrics
from kndar.outputs.result_files import read_results
from kndar.pipeline.dataset_loading import open_dataset
from kndar.pipeline.lifecycle import open_context
from kndar.pipeline.planning.run_mode import RunMode
from kndar.pipeline.predict import predict_dataset
from kndar.pipeline.train import prepare_training, train_model
from kndar.review.queue import iterate_review_queue
from kndar.zero_shot.model import ZeroShotModel

DECISION_COUNTS = (25, 50, 100, 200)
FOLD_COUNT = 2
MIN_OVERLAP_S = 0.5
BOUNDARY_TOLERANCE_S = 0.5
# Experiments are identified by the review order and the number of decisions.
ZERO_SHOT_EXPERIMENT = ("none", 0)


def simulate_decisions(entry, labels, tracks):
    """Yield the `ReviewRecord`s that a reviewer who knows `labels` would create for `entry`."""
    segment = entry.segment
    overlapping_labels = [
        label
        for label in labels
        if label.video_id == segment.video_id and compute_overlap_s(label, segment) > MIN_OVERLAP_S
    ]

    def create_record(decision_type, reviewed_segment):
        predicted_segment = segment if entry.kind == "event" else None
        decision = create_decision(decision_type, reviewed_segment, predicted_segment, "starter")
        return ReviewRecord(decision, str(segment), track=tracks.get(reviewed_segment.class_id, ""))

    if entry.kind == "stretch":
        for label in overlapping_labels:
            yield create_record("added", label)
        yield create_record("clean", segment)
    elif overlapping_labels:
        best_label = max(overlapping_labels, key=lambda label: compute_overlap_s(label, segment))
        has_same_span = np.allclose(best_label.span, segment.span, atol=BOUNDARY_TOLERANCE_S)
        is_correct = best_label.class_id == segment.class_id and has_same_span
        decision_type = "confirmed" if entry.kind == "event" else "added"
        yield create_record(decision_type, segment if is_correct else best_label)
    else:
        yield create_record("rejected", segment)


def predict_results(context, dataset, model):
    """Return the `RecordingResult` of each recording in `dataset`."""
    outcome = predict_dataset(context, dataset, model, RunMode.GATE)
    return read_results(outcome.prediction.directory, dataset.recordings).results


def predict_fold(context, dataset, fold_index):
    """Yield each experiment with its results on one fold, after review and training on the other folds."""
    test_set = dataset.select_recordings(dataset.recordings[fold_index::FOLD_COUNT])
    unlabelled_recordings = [
        replace(recording, labels=(), covered_spans=())
        for recording in dataset.recordings
        if recording not in test_set.recordings
    ]
    yield ZERO_SHOT_EXPERIMENT, predict_results(context, test_set, ZeroShotModel())

    results_to_review = predict_results(
        context, dataset.select_recordings(unlabelled_recordings), ZeroShotModel()
    )
    tracks = results_to_review[0].tracks
    queue = list(iterate_review_queue(results_to_review))
    shuffled_queue = random.Random(fold_index).sample(queue, len(queue))
    for order, entries in (("queue", queue), ("random", shuffled_queue)):
        for decision_count in DECISION_COUNTS:
            all_records = itertools.chain.from_iterable(
                simulate_decisions(entry, dataset.labels, tracks) for entry in entries
            )
            records = itertools.islice(all_records, decision_count)
            reviewed_recordings = apply_reviews(unlabelled_recordings, records, dataset.classes, [])
            inputs = prepare_training(context, dataset.replace_recordings(reviewed_recordings))
            model = train_model(context, inputs)
            yield (order, decision_count), predict_results(context, test_set, model)


def benchmark_curve(data_directory, store):
    """Compare reviewing in the queue's order with reviewing in random order, on the pooled folds."""
    dataset = open_dataset(data_directory / "cabin-drivers", DEFAULT_SETTINGS)
    segments_by_experiment = defaultdict(list)
    with open_context(store, DEFAULT_SETTINGS) as context:
        for fold_index in range(FOLD_COUNT):
            for experiment, results in predict_fold(context, dataset, fold_index):
                segments = [event.segment for result in results for event in result.events]
                segments_by_experiment[experiment] += segments

    def format_cells(experiment):
        metrics = compute_metrics(segments_by_experiment[experiment], dataset.recordings, dataset.classes)
        return f"{metrics['overlap']:.3f}", metrics["false_events"]

    zero_shot_cells = format_cells(ZERO_SHOT_EXPERIMENT)
    rows = [["0, zero-shot", *zero_shot_cells, *zero_shot_cells]]
    for count in DECISION_COUNTS:
        rows.append([count, *format_cells(("queue", count)), *format_cells(("random", count))])
    header = [
        "decisions",
        "overlap, by the queue",
        "false events",
        "overlap, in random order",
        "false events",
    ]
    publish_table("review.md", "curve", header, rows)


if __name__ == "__main__":
    run_sections(__doc__, benchmark_curve)
