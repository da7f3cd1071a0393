"""The review queue: events ranked by uncertainty, interleaved with random stretches of background."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from kndar.core.spans import intersect_spans, subtract_spans, sum_durations_s
from kndar.core.types import Event, Segment, Span, VideoId
from kndar.datasets.labels.coverage import restrict_to_track
from kndar.outputs.run_results import RecordingResult

# The queue repeats this sequence of kinds, and skips a kind that is exhausted.
KIND_CYCLE = ("event", "event", "event", "near miss", "stretch")
STRETCH_S = 10.0
MIN_STRETCH_S = 2.0
# The priority penalty per unit of log(1 + label count) of a driver or a class.
DIVERSITY_WEIGHT = 0.3


class ReviewItem(NamedTuple):
    """A segment to review. `event` is its prediction, which a stretch does not have."""

    kind: Literal["event", "near miss", "stretch"]
    segment: Segment
    event: Event | None = None


class _Candidate(NamedTuple):
    priority: float
    review_item: ReviewItem


def iterate_review_queue(results: Sequence[RecordingResult], seed: int = 0) -> Iterator[ReviewItem]:
    """Yield every unreviewed segment of `results`. Stretches are sampled independently of model scores."""
    ranked = _rank_by_priority(results)
    queues = {
        kind: iter([review_item for review_item in ranked if review_item.kind == kind]) for kind in KIND_CYCLE
    }
    queues["stretch"] = _sample_stretches(results, random.Random(seed))
    while True:
        batch = [review_item for kind in KIND_CYCLE for review_item in itertools.islice(queues[kind], 1)]
        if not batch:
            return
        yield from batch


def _list_candidates(result: RecordingResult) -> list[_Candidate]:
    """Return the unreviewed events and near misses of `result` that are less than half in labelled time."""
    review_items = [
        ReviewItem("event", event.segment, event.predicted)
        for event in result.reviewed_events
        if not event.review
    ]
    review_items += [ReviewItem("near miss", event.segment, event) for event in result.near_misses]
    covered_by_track = {}
    candidates = []
    for review_item in review_items:
        event = review_item.event
        if not event:
            continue
        if event.track not in covered_by_track:
            other_class_ids = [class_id for class_id, track in result.tracks.items() if track != event.track]
            covered_by_track[event.track] = restrict_to_track(result.recording, other_class_ids).covered_spans
        covered_s = sum_durations_s(intersect_spans(review_item.segment.span, covered_by_track[event.track]))
        if 2 * covered_s < review_item.segment.duration_s:
            candidates.append(_Candidate(_compute_uncertainty(event), review_item))
    return candidates


def _rank_by_priority(results: Sequence[RecordingResult]) -> list[ReviewItem]:
    """Return events and near misses by decreasing uncertainty, diversified over drivers and classes."""
    drivers = {result.recording.video_id: result.recording.driver for result in results}
    labels = [label for result in results for label in result.recording.labels]
    candidates = [candidate for result in results for candidate in _list_candidates(result)]
    candidates = _apply_diversity_penalty(candidates, labels, lambda segment: drivers[segment.video_id])
    candidates = _apply_diversity_penalty(candidates, labels, lambda segment: segment.class_id)
    return [candidate.review_item for candidate in candidates]


def _apply_diversity_penalty(
    candidates: list[_Candidate], labels: Sequence[Segment], get_group: Callable[[Segment], object]
) -> list[_Candidate]:
    """Penalize each candidate by its group's count of `labels` and higher-ranked candidates, and re-sort."""
    counts = Counter(map(get_group, labels))
    penalized = []
    for priority, review_item in sorted(candidates, key=lambda candidate: -candidate.priority):
        group = get_group(review_item.segment)
        penalized.append(_Candidate(priority - DIVERSITY_WEIGHT * math.log1p(counts[group]), review_item))
        counts[group] += 1
    return sorted(penalized, key=lambda candidate: -candidate.priority)


def _compute_uncertainty(event: Event) -> float:
    """Return 1 minus the margin between the confidence of `event` and its runner-up's probability."""
    _, runner_up_probability = event.runner_up or (None, 0)
    return 1 - abs(event.confidence - runner_up_probability)


class _Gap(NamedTuple):
    """Observed time with no event or label, divided into stretches of equal duration."""

    video_id: VideoId
    start_s: float
    stretch_s: float
    stretch_count: int

    def get_stretch(self, index: int) -> Segment:
        start_s = self.start_s + index * self.stretch_s
        end_s = self.start_s + (index + 1) * self.stretch_s
        return Segment(self.video_id, 0, round(start_s, 3), round(end_s, 3))


def _find_gaps(result: RecordingResult) -> Iterator[_Gap]:
    recording = result.recording
    full_span = Span(0, result.duration_s)
    one_track_spans = [segment.span for segment in recording.single_track_coverage]
    excluded = [part for span in recording.covered_spans for part in subtract_spans(span, one_track_spans)]
    excluded += [event.segment.span for event in result.reviewed_events]
    excluded += subtract_spans(full_span, result.observed)
    for span in subtract_spans(full_span, excluded):
        if span.duration_s >= MIN_STRETCH_S:
            stretch_count = math.ceil(span.duration_s / STRETCH_S)
            yield _Gap(recording.video_id, span.start_s, span.duration_s / stretch_count, stretch_count)


def _sample_stretches(results: Sequence[RecordingResult], rng: random.Random) -> Iterator[ReviewItem]:
    """Yield the stretches of all gaps in random order, in which each second is equally likely."""
    gaps = [gap for result in results for gap in _find_gaps(result)]
    # A large fleet has millions of stretches, so they are sampled without being listed.
    weights = [gap.stretch_s * gap.stretch_count for gap in gaps]
    sampled_indices = [set[int]() for _ in gaps]
    while any(weights):
        [gap_index] = rng.choices(range(len(gaps)), weights)
        gap = gaps[gap_index]
        sampled = sampled_indices[gap_index]
        stretch_index = rng.choice([index for index in range(gap.stretch_count) if index not in sampled])
        sampled.add(stretch_index)
        weights[gap_index] = gap.stretch_s * (gap.stretch_count - len(sampled))
        yield ReviewItem("stretch", gap.get_stretch(stretch_index))
