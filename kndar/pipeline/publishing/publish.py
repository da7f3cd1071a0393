"""The publishing stage: assemble the events of all recordings into a run, and write it."""

from collections.abc import Sequence

from kndar.datasets.classes import Classes
from kndar.outputs.run_results import RunResults
from kndar.pipeline.context import Context
from kndar.pipeline.planning.run_plan import RunPlan
from kndar.pipeline.publishing.metrics import compute_mode_metrics
from kndar.pipeline.publishing.run_writer import write_run
from kndar.pipeline.publishing.sketches import add_sketches
from kndar.pipeline.results import RecordingEvents
from kndar.storage import filesystem


def publish_run(context: Context, run: RunPlan, events: Sequence[RecordingEvents]) -> None:
    """Write the tables, submission, metrics and report of `run`."""
    sketched = {result.recording.video_id: result for result in add_sketches(context, events, run.settings)}
    results = [
        sketched[recording.video_id] for recording in run.dataset.recordings if recording.video_id in sketched
    ]
    republished = []
    rates_only = []
    for result in run.earlier.results:
        if result.recording.video_id in run.earlier.outdated_ids:
            republished.append(result)
        else:
            rates_only.append(result)
    results += republished
    classes = Classes(
        {key: name for key, name in sorted(run.class_names.items()) if key not in run.removed_class_ids},
        tracks={class_id: track for result in results for class_id, track in result.tracks.items()},
    )
    model_ids = [predictor.card.id for predictor in run.predictors] + [result.model for result in republished]
    # The report describes each model once, however many baselines it was calibrated with.
    predictors = {(predictor.card.id, predictor.card.class_ids): predictor for predictor in run.predictors}
    run_results = RunResults(
        run=filesystem.get_basename(run.directory),
        dataset=run.dataset,
        classes=classes,
        model_ids=list(dict.fromkeys(model_ids)),
        recordings=results,
        metrics=compute_mode_metrics(results, classes, run.mode),
        trained_models=list(predictors.values()),
        earlier_results=rates_only,
    )
    write_run(run.directory, run_results, events, run.settings)
