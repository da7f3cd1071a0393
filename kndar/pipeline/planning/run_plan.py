"""The identity and contents of a run. Its id is a hash of its inputs, so it is published only once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kndar.config import DecoderSettings, Role, Settings
from kndar.core.errors import InputError
from kndar.core.names import normalize_name
from kndar.datasets.dataset import Dataset
from kndar.features.selection import FeatureRequest
from kndar.outputs.result_files import NO_RESULTS, PublishedResults, compute_recording_key
from kndar.pipeline.planning.models import merge_class_names
from kndar.pipeline.planning.run_mode import RunMode
from kndar.pipeline.records import ExtractedRecording
from kndar.pipeline.results import RunScores
from kndar.scorers.model import Predictor
from kndar.storage.cache_keys import compute_cache_key
from kndar.storage.layout import Store

# Raise it when the same inputs would give a run with other contents.
RUN_VERSION = 3
RUN_ID_LENGTH = 12


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    """The parameters of event detection and publishing for one run."""

    directory: str
    """The URI of the run, whose last component is its id."""
    mode: RunMode
    dataset: Dataset
    settings: Settings
    predictors: Sequence[Predictor]
    class_names: Mapping[int, str]
    removed_class_ids: frozenset[int]
    min_confidences: Mapping[int, float]
    """The confidence below which an event is dropped, by class id."""
    earlier: PublishedResults
    """Results of other runs that count in the rates. Those with new review decisions are published again."""


def plan_run(
    store: Store,
    request: FeatureRequest,
    scores: RunScores,
    mode: RunMode,
    removed_class_ids: frozenset[int] = frozenset(),
    earlier: PublishedResults = NO_RESULTS,
) -> RunPlan:
    """Return the plan of the run that publishes `scores`, which are of the recordings in `request`."""
    dataset, settings = request
    predictors = list(scores.predictors.values())
    class_names = dict(earlier.classes.names)
    for predictor in reversed(predictors):  # the primary model's names win
        class_names.update(merge_class_names(dataset.classes, predictor.card.classes).names)
    inputs = [
        mode.name,
        list(scores.predictors),
        [[scored.predictor_key, scored.prior_uri] for scored in scores.recordings],
        [scored.fallback_reason.message for scored in scores.recordings if scored.fallback_reason],
        sorted({note for predictor in predictors for note in predictor.notes}),
        sorted(removed_class_ids),
        [
            [result.model, result.features_key, compute_recording_key(result.recording)]
            for result in earlier.results
        ],
        sorted(map(str, earlier.outdated_ids)),
        dataset.classes.names,
        settings.select_by_role(Role.FIXED, Role.MODEL, Role.RUN),
    ]
    run_id = compute_run_id(inputs, [scored.extracted for scored in scores.recordings])
    return RunPlan(
        directory=store.get_uri(mode.directory, run_id),
        mode=mode,
        dataset=dataset,
        settings=settings,
        predictors=predictors,
        class_names=class_names,
        removed_class_ids=removed_class_ids,
        min_confidences=_resolve_min_confidences(class_names, settings.decoder),
        earlier=earlier,
    )


def compute_run_id(inputs: object, recordings: Sequence[ExtractedRecording]) -> str:
    """Return a hash of `recordings` and of `inputs`, which is everything else that the run depends on."""
    recording_keys = [
        [
            compute_recording_key(extracted.recording),
            extracted.features_uri,
            [error.message for error in extracted.errors],
        ]
        for extracted in recordings
    ]
    return compute_cache_key(RUN_VERSION, inputs, recording_keys)[:RUN_ID_LENGTH]


def _resolve_min_confidences(class_names: Mapping[int, str], settings: DecoderSettings) -> dict[int, float]:
    min_confidences = dict.fromkeys(class_names, settings.min_confidence)
    for id_or_name, confidence in settings.min_confidence_of.items():
        class_ids = [
            class_id
            for class_id, name in class_names.items()
            if id_or_name in (str(class_id), normalize_name(name))
        ]
        if not class_ids:
            names = ", ".join(class_names.values())
            raise InputError(f"decoder.min_confidence_of names {id_or_name}, but the classes are {names}")
        min_confidences.update(dict.fromkeys(class_ids, confidence))
    return min_confidences
