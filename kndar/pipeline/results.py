"""The results of scoring and of event detection."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from kndar.datasets.dataset import normalize_driver_name
from kndar.outputs.run_results import RecordingResult
from kndar.pipeline.records import ExtractedRecording
from kndar.pipeline.skipped_inputs import SkippedInput
from kndar.readers.base import KEYPOINTS
from kndar.scorers.model import Predictor


@dataclass(frozen=True, kw_only=True)
class ScoredRecording:
    """An extracted recording, its predictor, and the URIs of its probability tables."""

    extracted: ExtractedRecording
    predictor_key: str
    probabilities_uri: str | None
    """None if the driver was never observed, so that there is nothing to score."""
    prior_uri: str | None
    fallback_reason: SkippedInput | None
    """Why the primary model did not score it, if a fallback did."""


@dataclass(frozen=True)
class RunScores:
    """Recordings refer to predictors by key, so that a worker receives each predictor only once."""

    predictors: Mapping[str, Predictor]
    """By `Predictor.key`, the primary model's first."""
    recordings: Sequence[ScoredRecording]


@dataclass(frozen=True)
class RecordingEvents:
    """The events of one recording, and all of its errors."""

    extracted: ExtractedRecording
    result: RecordingResult
    errors: Sequence[SkippedInput]


def build_empty_result(
    extracted: ExtractedRecording, model_id: str, training_drivers: Collection[str]
) -> RecordingResult:
    """Return the result of `extracted` with no events and only its extraction errors."""
    return RecordingResult(
        recording=extracted.recording,
        status=extracted.status,
        error_messages=[error.message for error in extracted.errors],
        duration_s=extracted.summary.duration_s,
        observed=extracted.summary.observed,
        visible_fractions=dict(extracted.summary.visible_fractions),
        model=model_id,
        driver_in_training=normalize_driver_name(extracted.recording.driver)
        in map(normalize_driver_name, training_drivers),
        gaze_durations_s=extracted.summary.gaze_durations_s,
        features_key=extracted.features_key,
        table_uris={
            file.source.uri: (file.tables.get(KEYPOINTS, ""), file.analysis_uri)
            for file in extracted.artifacts
        },
    )
