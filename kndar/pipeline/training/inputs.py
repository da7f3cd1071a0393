"""The extracted recordings that a model is trained on, and the model id that follows from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kndar.config import Role, Settings
from kndar.core.errors import InputError
from kndar.core.spans import intersect_spans, sum_durations_s
from kndar.core.types import Span, VideoId
from kndar.datasets.dataset import Dataset
from kndar.decoding.decoder import Decoder
from kndar.pipeline.records import ExtractedRecording
from kndar.scorers.lineage import compute_lineage
from kndar.storage import filesystem
from kndar.storage.cache_keys import compute_cache_key

# Raise it when the same inputs would give another model.
TRAINING_VERSION = 2
MODEL_ID_LENGTH = 12


@dataclass(frozen=True, kw_only=True)
class TrainingInputs:
    """The extracted recordings and priors that all splits of one training run share."""

    dataset: Dataset
    settings: Settings
    """The settings that the model records."""
    recordings: Sequence[ExtractedRecording]
    """All of the dataset's recordings, including any that are unlabelled or unreadable."""
    prior_uris: Mapping[VideoId, str]
    prior_decoders: Mapping[str, Decoder]
    """The prior's decoder of each track, or {} if there is no prior."""


def select_usable_recordings(inputs: TrainingInputs) -> list[ExtractedRecording]:
    """Return the recordings with time that is both labelled and observed. Raise if no label is observed."""
    usable = [
        extracted
        for extracted in inputs.recordings
        if compute_observed_s(extracted, extracted.recording.covered_spans)
    ]
    for extracted in usable:
        if any(compute_observed_s(extracted, [label.span]) for label in extracted.recording.labels):
            return usable
    errors = [error for extracted in inputs.recordings for error in extracted.errors]
    cause = f" ({errors[0].message})" if errors else ""
    raise InputError(f"{inputs.dataset.uri}: the driver was seen in none of the labelled actions{cause}")


def compute_observed_s(extracted: ExtractedRecording, spans: Sequence[Span]) -> float:
    """Return the observed time within `spans`, which must be sorted and disjoint."""
    return sum(sum_durations_s(intersect_spans(observed, spans)) for observed in extracted.summary.observed)


def compute_model_id(
    inputs: TrainingInputs, usable: Sequence[ExtractedRecording], held_out_drivers: frozenset[str]
) -> str:
    """Return a hash of everything that the model depends on."""
    data = []
    for extracted in usable:
        recording = extracted.recording
        prior_uri = inputs.prior_uris.get(extracted.video_id)
        prior_name = filesystem.get_basename(prior_uri) if prior_uri else None
        labelling = [recording.labels, recording.covered_spans, recording.single_track_coverage]
        data.append([extracted.features_key, recording.driver, *labelling, prior_name])
    configuration = [
        inputs.dataset.classes.as_text(),
        inputs.settings.select_by_role(Role.FIXED, Role.MODEL),
        compute_lineage(inputs.dataset, inputs.settings),
    ]
    return compute_cache_key(TRAINING_VERSION, data, sorted(held_out_drivers), configuration)[
        :MODEL_ID_LENGTH
    ]
