"""Prediction, from a dataset to a published run. `predict_dataset` is the whole pipeline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from kndar.catalog.publications import Publications
from kndar.datasets.dataset import Dataset, Recording
from kndar.features.selection import FeatureRequest
from kndar.outputs.result_files import NO_RESULTS, PublishedResults
from kndar.outputs.run_results import RecordingResult, RunResults
from kndar.pipeline.context import Context
from kndar.pipeline.diagnostics import NO_DIAGNOSTICS, Diagnostics, attach_to_errors
from kndar.pipeline.extraction.extract import extract_features
from kndar.pipeline.extraction.extractor import extract_dataset
from kndar.pipeline.inference.event_detection import detect_events
from kndar.pipeline.inference.scoring import score_assignments, score_recordings
from kndar.pipeline.planning.models import select_model
from kndar.pipeline.planning.plan import Assignment, plan_extraction
from kndar.pipeline.planning.run_mode import RunMode
from kndar.pipeline.planning.run_plan import compute_run_id, plan_run
from kndar.pipeline.publishing.publish import publish_run
from kndar.pipeline.publishing.run_writer import Prediction, is_published, read_run, write_run
from kndar.pipeline.records import ExtractedRecording, ModelRole
from kndar.pipeline.results import RecordingEvents, RunScores, ScoredRecording
from kndar.pipeline.training.inputs import TrainingInputs
from kndar.scorers.model import Model, ModelPlan
from kndar.scorers.trained_model import TrainedModel


@dataclass(frozen=True)
class PredictionOutcome:
    """A published run, with the recordings and diagnostics that it came from."""

    prediction: Prediction
    recordings: Sequence[ScoredRecording]
    diagnostics: Diagnostics


def predict_dataset(
    context: Context,
    dataset: Dataset,
    model: Model,
    mode: RunMode = RunMode.PREDICT,
    earlier: PublishedResults = NO_RESULTS,
) -> PredictionOutcome:
    """Detect the events in `dataset` with `model`, and publish them. `earlier` results count in the rates.

    Each stage skips the work that the store already has, so a repeated call runs no task.
    """
    plan = plan_extraction(dataset, model, context.settings, mode)
    primary = plan.models[ModelRole.PRIMARY]
    features = extract_features(context, plan)
    diagnostics = plan.collect_diagnostics(features)
    with attach_to_errors(diagnostics):
        scores = score_recordings(context, plan, features)

        run = plan_run(context.store, plan.request, scores, mode, primary.removed_class_ids, earlier)
        if not is_published(run.directory):
            events = detect_events(context, run, scores)
            publish_run(context, run, events)

    prediction, run_errors = read_run(run.directory)
    return PredictionOutcome(
        prediction=replace(prediction, older_than=primary.outdated_plugins),
        recordings=scores.recordings,
        diagnostics=diagnostics + Diagnostics(errors=run_errors),
    )


def predict_held_out(
    context: Context, inputs: TrainingInputs, models: Mapping[frozenset[str], TrainedModel]
) -> PredictionOutcome:
    """Publish one run in which each of `models` predicts the labelled recordings of its held-out drivers."""
    request = FeatureRequest(inputs.dataset, inputs.settings)
    labelled = [extracted for extracted in inputs.recordings if extracted.recording.covered_spans]
    assignments = [
        Assignment(
            ModelPlan(model=model, card=model.card, request=request),
            [extracted for extracted in labelled if extracted.recording.driver in drivers],
        )
        for drivers, model in models.items()
    ]
    scores = score_assignments(context, assignments, features={}, prior_uris=inputs.prior_uris)

    run = plan_run(context.store, request, scores, RunMode.PREDICT)
    if not is_published(run.directory):
        events = detect_events(context, run, scores)
        publish_run(context, run, events)

    prediction, run_errors = read_run(run.directory)
    return PredictionOutcome(
        prediction=replace(prediction, model=None),
        recordings=scores.recordings,
        diagnostics=Diagnostics(inputs.recordings, run_errors),
    )


def republish_results(context: Context, dataset: Dataset, earlier: PublishedResults) -> Prediction:
    """Publish a nightly run with no new recording: the rates of `earlier`, and its newly reviewed events."""
    request = FeatureRequest(dataset.select_recordings([]), context.settings)
    run = plan_run(context.store, request, RunScores({}, []), RunMode.NIGHTLY, earlier=earlier)
    if not is_published(run.directory):
        publish_run(context, run, events=[])
    prediction, _ = read_run(run.directory)
    return prediction


def get_or_predict_results(
    context: Context, publications: Publications, recordings: Sequence[Recording], mode: RunMode
) -> tuple[PublishedResults, Diagnostics]:
    """Return the last published results of `recordings`. The current model first predicts any with none."""
    published = publications.read_results(recordings)
    published_ids = {result.recording.video_id for result in published.results}
    missing = [recording for recording in recordings if recording.video_id not in published_ids]
    if not missing:
        return published, NO_DIAGNOSTICS
    model = select_model(context.store, publications.dataset)
    outcome = predict_dataset(context, publications.dataset.select_recordings(missing), model, mode)
    publications.record_run(missing, outcome.prediction.directory)
    return publications.read_results(recordings), outcome.diagnostics


class DirectDetector(Protocol):
    """Detects events in extracted tables directly, with no scorers and no decoder."""

    @property
    def cache_key(self) -> str:
        """A hash of its parameters and settings."""

    def detect_events(self, extracted: ExtractedRecording) -> RecordingResult: ...

    def assemble_run(
        self, run_id: str, dataset: Dataset, results: Sequence[RecordingResult]
    ) -> RunResults: ...


def predict_directly(
    context: Context, request: FeatureRequest, detector: DirectDetector, title: str
) -> tuple[Prediction, Diagnostics]:
    """Extract `request`, run `detector` on each recording as the work called `title`, and publish a run."""
    recordings = extract_dataset(context, request)

    run_id = compute_run_id(detector.cache_key, recordings)
    directory = context.store.get_uri(RunMode.PREDICT.directory, run_id)
    if not is_published(directory):
        results = context.cluster.map(detector.detect_events, recordings, title)
        events = [
            RecordingEvents(extracted, result, extracted.errors)
            for extracted, result in zip(recordings, results, strict=True)
        ]
        write_run(
            directory, detector.assemble_run(run_id, request.dataset, results), events, context.settings
        )

    prediction, _ = read_run(directory)
    return prediction, Diagnostics(recordings)
