"""The detection stage: decode each recording's probabilities into events."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from kndar.config import DecoderSettings
from kndar.core.arrays import Floats, nanmean
from kndar.core.spans import intersect_spans, merge_spans
from kndar.core.types import Event, Segment
from kndar.datasets.time_steps import compute_observed_spans
from kndar.decoding.decoder import Timeline
from kndar.outputs.report.explanations import explain_events
from kndar.outputs.run_results import Explanation
from kndar.pipeline.context import Context
from kndar.pipeline.inference.probability_tables import read_track_scores
from kndar.pipeline.planning.run_plan import RunPlan
from kndar.pipeline.results import RecordingEvents, RunScores, ScoredRecording, build_empty_result
from kndar.pipeline.skipped_inputs import SkipCode, SkippedInput
from kndar.scorers.base import Scorer
from kndar.scorers.model import Predictor
from kndar.storage import artifacts


def detect_events(context: Context, run: RunPlan, scores: RunScores) -> list[RecordingEvents]:
    """Return the events of each recording in `scores`."""
    detector = _EventDetector(
        predictors=scores.predictors,
        settings=run.settings.decoder,
        removed_class_ids=run.removed_class_ids,
        min_confidences=run.min_confidences,
    )
    return context.cluster.map(detector.detect_recording, scores.recordings, "Finding events")


@dataclass(frozen=True, kw_only=True)
class _EventDetector:
    """The part of a run's plan that is sent to the workers."""

    predictors: Mapping[str, Predictor]
    settings: DecoderSettings
    removed_class_ids: frozenset[int]
    min_confidences: Mapping[int, float]

    def detect_recording(self, scored: ScoredRecording) -> RecordingEvents:
        extracted = scored.extracted
        predictor = self.predictors[scored.predictor_key]
        card = predictor.card
        result = replace(build_empty_result(extracted, card.id, card.drivers), tracks=card.tracks)
        if not scored.probabilities_uri:
            return RecordingEvents(extracted, result, extracted.errors)

        scores = read_track_scores(scored.probabilities_uri, extracted.video_id, predictor)
        explained_events: list[tuple[Event, Explanation]] = []
        near_misses = []
        observed_by_track = {}
        for track, timeline in scores.timelines.items():
            events = self._decode_track(predictor, track, timeline, extracted.features_uri)
            explanations = _explain_events(events, predictor, track, timeline, extracted.features_uri)
            explained_events += zip(events, explanations, strict=True)
            near_misses += self._find_near_misses(predictor, track, timeline, events)
            observed_by_track[track] = compute_observed_spans(timeline.observed, card.sample_hz)
        explained_events.sort(key=lambda explained: explained[0].segment.span)
        observed = merge_spans(span for spans in observed_by_track.values() for span in spans)

        errors = _list_errors(scored, scores.rejection_reasons)
        if scores.rejection_reasons:
            result = replace(result, status="partial" if observed else "unobserved")
        result = replace(
            result,
            error_messages=[error.message for error in errors],
            is_fallback=scored.fallback_reason is not None,
            probabilities_uri=scored.probabilities_uri,
            events=[event for event, _ in explained_events],
            explanations=[explanation for _, explanation in explained_events],
            near_misses=near_misses,
            observed=observed,
            observed_by_track=observed_by_track,
            unobserved_reasons=scores.unobserved_reasons,
        )
        return RecordingEvents(extracted, result, errors)

    def _decode_track(
        self, predictor: Predictor, track: str, timeline: Timeline, features_uri: str
    ) -> list[Event]:
        events = [
            event._replace(track=track)
            for event in predictor.card.decoders[track].decode_events(timeline, self.settings)
            if event.segment.class_id not in self.removed_class_ids
            and event.confidence >= self.min_confidences.get(event.segment.class_id, 0)
        ]
        for scorer in predictor.get_scorers(track):
            if events and scorer.supports_sides and scorer.title in timeline.scores:
                events = _assign_sides(events, scorer, features_uri)
        return events

    def _find_near_misses(
        self, predictor: Predictor, track: str, timeline: Timeline, events: Sequence[Event]
    ) -> list[Event]:
        """Return the candidates that the decoder almost emitted, and that overlap none of `events`."""
        event_spans = merge_spans(event.segment.span for event in events)
        return [
            candidate._replace(track=track)
            for candidate in predictor.card.decoders[track].decode_near_misses(timeline, self.settings)
            if candidate.segment.class_id not in self.removed_class_ids
            and not any(intersect_spans(candidate.segment.span, event_spans))
        ]


def _list_errors(scored: ScoredRecording, rejection_reasons: Sequence[str]) -> list[SkippedInput]:
    recording = scored.extracted.recording
    errors = list(scored.extracted.errors)
    if scored.fallback_reason:
        errors.append(scored.fallback_reason)
    for reason in rejection_reasons:
        message = f"recording {recording.video_id}: {reason}"
        errors.append(SkippedInput.from_recording(recording, SkipCode.STREAM_REJECTED, message))
    return errors


def _explain_events(
    events: Sequence[Event], predictor: Predictor, track: str, timeline: Timeline, features_uri: str
) -> list[Explanation]:
    """Return the features and scorers that drove each event. Publishing adds the sketches."""
    if not events:
        return []
    segments = [event.segment for event in events]
    reasons_by_event = explain_events(segments, features_uri, predictor, track, timeline.scores)
    return [Explanation(sketch=[], reasons=event_reasons) for event_reasons in reasons_by_event]


def _assign_sides(events: Sequence[Event], scorer: Scorer, features_uri: str) -> list[Event]:
    """Return `events` with the hand or direction that `scorer` gives to each that has none."""
    table = artifacts.read_columns(features_uri, map(str, scorer.columns))
    score_sides = cache(partial(scorer.score_sides, table))
    return [
        event._replace(
            side=event.side
            or _select_side(event.segment, score_sides(event.segment.class_id), scorer.sample_hz)
        )
        for event in events
    ]


def _select_side(segment: Segment, log_odds_by_side: Mapping[str, Floats], sample_hz: float) -> str | None:
    """Return the side with the highest mean log odds during `segment`, if that is positive."""
    steps = slice(round(segment.start_s * sample_hz), round(segment.end_s * sample_hz))
    means = {side: float(nanmean(log_odds[steps])) for side, log_odds in log_odds_by_side.items()}
    return max((side for side in means if means[side] > 0), key=lambda side: means[side], default=None)
