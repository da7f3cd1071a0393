"""Write and read the table of one recording's class probabilities: each scorer's, and each track's fused."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pyarrow as pa

from kndar.core.arrays import Floats
from kndar.core.types import VideoId
from kndar.decoding.decoder import Timeline
from kndar.features.columns import values_of
from kndar.pipeline.planning.rejections import find_shifted_streams
from kndar.pipeline.results import ScoredRecording
from kndar.scorers.ensemble import apply_scorers, build_timeline, compute_scored_mask
from kndar.scorers.model import Predictor
from kndar.scorers.prior import read_prior, write_prior
from kndar.storage import artifacts

# The keys of the table's metadata.
_REJECTIONS_KEY = "refusals"
_UNOBSERVED_KEY = "why_unobserved"


@dataclass(frozen=True)
class TrackScores:
    """The stored probabilities of one recording, grouped by track."""

    table: pa.Table
    timelines: dict[str, Timeline]
    """The decoder's input for each track."""
    unobserved_reasons: dict[str, list[str]]
    """The reasons for the unobserved time of each track."""
    rejection_reasons: list[str]
    """One message for each stream that was not scored."""


def write_probabilities(predictors: Mapping[str, Predictor], scored: ScoredRecording) -> None:
    """Run the scorers of one recording, and write the table at its `probabilities_uri`."""
    assert scored.probabilities_uri
    predictor = predictors[scored.predictor_key]
    card = predictor.card
    shifted_streams = find_shifted_streams(card, scored.extracted)
    output = apply_scorers(
        scored.extracted.features_uri,
        predictor.scorers,
        excluded_views={stream.view for stream in shifted_streams},
        load_prior=cache(partial(read_prior, scored.prior_uri)) if card.has_prior else None,
    )
    observed = build_timeline(scored.extracted.video_id, output.probabilities, card.sample_hz).observed
    columns = {"t_s": np.arange(len(observed)) / card.sample_hz, "observed": observed}
    for scorer in predictor.scorers:
        if scorer.title in output.probabilities:
            columns |= _split_columns(scorer.title, scorer.class_ids, output.probabilities[scorer.title])
    for track, decoder in card.decoders.items():
        titles = [scorer.title for scorer in predictor.get_scorers(track)]
        scores = {title: output.probabilities[title] for title in titles if title in output.probabilities}
        if scores:
            fused = np.exp(decoder.fusion.compute_log_probabilities(scores), dtype=np.float32)
            fused[~compute_scored_mask(scores)] = np.nan
            columns |= _split_columns(f"fused.{track}", decoder.class_ids, fused)
    metadata = {
        _REJECTIONS_KEY: [*output.rejection_reasons, *shifted_streams.values()],
        _UNOBSERVED_KEY: output.unobserved_reasons,
    }
    artifacts.write_table(scored.probabilities_uri, pa.table(columns), metadata)


def read_track_scores(uri: str, video_id: VideoId, predictor: Predictor) -> TrackScores:
    """Read the probability table at `uri`, and build a timeline for each track of `predictor`."""
    table, metadata = artifacts.read_table(uri)
    reasons_by_scorer = metadata.get(_UNOBSERVED_KEY, {})
    timelines = {}
    unobserved_reasons = {}
    for track in predictor.card.decoders:
        scores = {}
        for scorer in predictor.get_scorers(track):
            names = _list_column_names(scorer.title, scorer.class_ids)
            if names[0] in table.column_names:
                scores[scorer.title] = values_of(table, names)
        timelines[track] = build_timeline(video_id, scores, predictor.card.sample_hz)
        reasons = {reason for title in scores for reason in reasons_by_scorer.get(title, ())}
        unobserved_reasons[track] = sorted(reasons)
    return TrackScores(table, timelines, unobserved_reasons, metadata.get(_REJECTIONS_KEY, []))


def convert_to_prior(
    predictors: Mapping[str, Predictor], scored_and_uri: tuple[ScoredRecording, str]
) -> None:
    """Write a recording's fused probabilities to a URI, as log odds against background."""
    scored, prior_uri = scored_and_uri
    assert scored.probabilities_uri
    predictor = predictors[scored.predictor_key]
    track_scores = read_track_scores(scored.probabilities_uri, scored.extracted.video_id, predictor)
    log_odds = {}
    unobserved_reasons = {}
    for track, decoder in predictor.card.decoders.items():
        names = _list_column_names(f"fused.{track}", decoder.class_ids)
        log_probabilities = np.log(values_of(track_scores.table, names))
        for index, class_id in enumerate(decoder.class_ids, start=1):
            log_odds[class_id] = log_probabilities[:, index] - log_probabilities[:, 0]
            unobserved_reasons[class_id] = track_scores.unobserved_reasons[track]
    write_prior(prior_uri, log_odds, unobserved_reasons)


def _list_column_names(prefix: str, class_ids: Sequence[int]) -> list[str]:
    return [f"{prefix}/p_{class_id}" for class_id in ("background", *class_ids)]


def _split_columns(prefix: str, class_ids: Sequence[int], probabilities: Floats) -> dict[str, Floats]:
    return dict(
        zip(_list_column_names(prefix, class_ids), np.ascontiguousarray(probabilities.T), strict=True)
    )
