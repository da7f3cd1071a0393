"""The metrics of a run."""

from collections.abc import Sequence
from dataclasses import replace

from kndar.datasets.classes import Classes
from kndar.decoding.tracks import resolve_overlaps
from kndar.evaluation.bootstrap import compute_intervals
from kndar.evaluation.metrics import compute_metrics
from kndar.evaluation.records import RunMetrics
from kndar.outputs.run_results import RecordingResult
from kndar.outputs.tables.submission import round_to_whole_seconds
from kndar.pipeline.planning.run_mode import RunMode


def compute_mode_metrics(
    results: Sequence[RecordingResult], classes: Classes, mode: RunMode
) -> RunMetrics | None:
    """Return the primary model's metrics, on the drivers that `mode` evaluates."""
    # A recording that went to a fallback counts as unobserved by the primary model.
    results = [
        replace(result, events=(), observed=()) if result.is_fallback else result for result in results
    ]
    held_out = [result for result in results if not result.driver_in_training]
    match mode:
        case RunMode.PREVIEW | RunMode.GATE:
            return compute_run_metrics(results, classes)
        case RunMode.NIGHTLY | RunMode.NIGHTLY_REPAIR:
            return compute_run_metrics(held_out, classes)
        case RunMode.PREDICT:
            return compute_run_metrics(held_out, classes) or compute_run_metrics(results, classes)


def compute_run_metrics(results: Sequence[RecordingResult], classes: Classes) -> RunMetrics | None:
    """Return the metrics of the labelled recordings in `results`, or None if there are none."""
    labelled = [result for result in results if result.recording.covered_spans]
    if not labelled:
        return None
    recordings = [result.recording for result in labelled]
    predictions = [event.segment for result in labelled for event in result.events]
    observed = {result.recording.video_id: result.observed for result in labelled}
    submitted = [
        round_to_whole_seconds(segment) for result in labelled for segment in resolve_overlaps(result.events)
    ]
    submission_metrics = compute_metrics(submitted, recordings, classes)
    return {
        **compute_metrics(predictions, recordings, classes, observed),
        "intervals": compute_intervals(predictions, recordings, classes, observed),
        "submission": {
            "overlap": submission_metrics["overlap"],
            "f1": submission_metrics["f1"],
            "precision": submission_metrics["precision"],
            "recall": submission_metrics["recall"],
            "labelled_time": submission_metrics["labelled_time"],
        },
        "drivers_in_training": sorted(
            {result.recording.driver for result in labelled if result.driver_in_training}
        ),
    }
