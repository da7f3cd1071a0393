"""The crossval command."""

from dataclasses import dataclass
from typing import Any

from kndar.config import DEFAULT_SETTINGS, Settings
from kndar.core.errors import InputError
from kndar.datasets.dataset import Recording
from kndar.outputs.result_files import read_results
from kndar.pipeline.dataset_loading import open_dataset
from kndar.pipeline.diagnostics import Diagnostics, attach_to_errors
from kndar.pipeline.lifecycle import finalize_result, open_context
from kndar.pipeline.predict import predict_held_out
from kndar.pipeline.publishing.metrics import compute_run_metrics
from kndar.pipeline.publishing.run_writer import Prediction
from kndar.pipeline.train import fit_models, prepare_training
from kndar.scorers.training_data import split_groups
from kndar.storage.filesystem import Location

PRINTED_FOLD_METRICS = ("overlap", "f1", "labelled_time", "false_events")


@dataclass(frozen=True, kw_only=True)
class CrossValidation(Prediction):
    """The result of `crossval`: the held-out predictions of all folds, as one run."""

    folds: list[list[str]]
    """The held-out drivers of each fold."""
    fold_metrics: list[dict[str, Any]]
    """The metrics of each fold, or {} for one with no usable labels."""

    def to_display_fields(self) -> dict[str, Any]:
        rows = [
            {"fold": fold_index + 1} | {name: metrics.get(name) for name in PRINTED_FOLD_METRICS}
            for fold_index, metrics in enumerate(self.fold_metrics)
        ]
        return self.as_json() | {"fold_metrics": rows}


def crossval(
    dataset: Location,
    *,
    out: Location,
    folds: int = 4,
    labels: Location | None = None,
    settings: Settings = DEFAULT_SETTINGS,
) -> CrossValidation:
    """Predict every labelled driver with a model whose scorers and decoders were fitted without them."""
    loaded = open_dataset(dataset, settings, out, labels=labels, for_training=True)
    held_out = split_groups([recording.driver for recording in loaded.labelled_recordings], folds)
    if not held_out:
        raise InputError(f"{loaded.uri}: cross-validation needs labels for two drivers or more")
    with open_context(out, settings) as context:
        inputs = prepare_training(context, loaded)
        with attach_to_errors(Diagnostics(inputs.recordings)):
            models = fit_models(context, inputs, held_out)
        outcome = predict_held_out(context, inputs, dict(zip(held_out, models, strict=True)))
        recordings = [scored.extracted.recording for scored in outcome.recordings]
        result = CrossValidation(
            **vars(outcome.prediction),
            folds=[sorted(drivers) for drivers in held_out],
            fold_metrics=[
                _compute_fold_metrics(outcome.prediction, recordings, drivers) for drivers in held_out
            ],
        )
        return finalize_result(context, result, outcome.diagnostics)


def _compute_fold_metrics(
    prediction: Prediction, recordings: list[Recording], drivers: frozenset[str]
) -> dict[str, Any]:
    fold_recordings = [recording for recording in recordings if recording.driver in drivers]
    published = read_results(prediction.directory, fold_recordings)
    return dict(compute_run_metrics(published.results, published.classes) or {})
