"""Apply a model's scorers to one recording's feature table."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from kndar.core.arrays import Bools, Floats, compute_valid_row_mask
from kndar.core.types import VideoId
from kndar.decoding.decoder import Timeline
from kndar.decoding.fusion import Scores
from kndar.features.table import fill_short_gaps
from kndar.scorers.base import Scorer
from kndar.scorers.prior import Prior
from kndar.storage import artifacts


@dataclass
class EnsembleOutput:
    """The probabilities of all scorers for one recording, and the reasons for any that are missing."""

    probabilities: dict[str, Floats] = field(default_factory=dict)
    """Steps by classes, for each scorer's title."""
    unobserved_reasons: dict[str, list[str]] = field(default_factory=dict)
    """The reasons for the NaN rows of each scorer."""
    rejection_reasons: list[str] = field(default_factory=list)
    """One message for each scorer whose stream is present and lacks a column that it needs."""


def apply_scorers(
    features_uri: str,
    scorers: Sequence[Scorer],
    *,
    excluded_views: Collection[str] = (),
    load_prior: Callable[[tuple[int, ...]], Prior] | None = None,
) -> EnsembleOutput:
    """Run each of `scorers` whose stream is in the table at `features_uri`.

    `load_prior` returns the recording's prior for some class ids, if the scorers were fitted with one.
    """
    column_names = set(artifacts.read_schema(features_uri).names)
    output = EnsembleOutput()
    for scorer in scorers:
        streams = {column.stream for column in scorer.columns if str(column) in column_names}
        missing_columns = [
            column for column in scorer.find_missing_columns(column_names) if column.stream in streams
        ]
        if missing_columns:
            output.rejection_reasons.append(
                f"{scorer.title} is not scored: it lacks {missing_columns[0]}, which the model was trained on"
            )
            continue
        if not streams or any(stream.view in excluded_views for stream in streams):
            continue
        table = artifacts.read_columns(features_uri, scorer.select_input_columns(column_names))
        probabilities = scorer.probabilities(table)
        unobserved_reasons = scorer.list_unobserved_reasons(table)
        del table  # two scorers' columns must not be in memory at once
        if load_prior and scorer.takes_prior:
            prior = load_prior(scorer.class_ids)
            probabilities = prior.compute_posterior(probabilities)
            unobserved_reasons = prior.unobserved_reasons
        output.probabilities[scorer.title] = probabilities
        output.unobserved_reasons[scorer.title] = unobserved_reasons
    return output


def compute_scored_mask(scores: Scores) -> Bools:
    """Return for each step whether any scorer has probabilities. With no scorer, there is one step."""
    if not scores:
        return np.zeros(1, bool)
    return np.logical_or.reduce([compute_valid_row_mask(probabilities) for probabilities in scores.values()])


def build_timeline(video_id: VideoId, scores: Scores, sample_hz: float) -> Timeline:
    """Return the decoder's input for one track. Steps that no scorer could score are unobserved."""
    return Timeline(video_id, scores, fill_short_gaps(compute_scored_mask(scores), sample_hz))
