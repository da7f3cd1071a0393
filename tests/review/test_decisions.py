"""The effect of review decisions on labels, events and the review queue."""

import itertools
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kndar.core.types import Event, Segment, Span
from kndar.datasets.classes import DEFAULT_CLASSES
from kndar.datasets.dataset import Recording, ReviewDecision
from kndar.datasets.labels.coverage import restrict_to_track
from kndar.datasets.reviews.events import apply_review_decisions
from kndar.datasets.reviews.labels import apply_reviews
from kndar.datasets.reviews.records import ReviewRecord, create_decision
from kndar.evaluation.metrics import compute_metrics
from kndar.outputs.run_results import RecordingResult
from kndar.review.queue import iterate_review_queue

TRACKS = DEFAULT_CLASSES.tracks
CALL, TEXT, YAWN = 1, 2, 5


def build_reviewed_recording(*decisions):
    """Return a recording after `decisions`, each of which is a kind, a class id, a start and an end."""
    reviews = []
    for index, (kind, class_id, start_s, end_s) in enumerate(decisions):
        decision = create_decision(kind, Segment(1, class_id, start_s, end_s))
        reviews.append(ReviewRecord(decision, f"file {index}", line=2))
    [recording] = apply_reviews([Recording(1, "ann", ())], reviews, DEFAULT_CLASSES, [])
    return recording


@pytest.fixture
def two_track_recording():
    return build_reviewed_recording(
        ("confirmed", CALL, 0, 10),
        ("confirmed", YAWN, 2, 8),
        ("rejected", YAWN, 20, 30),
        ("clean", 0, 40, 50),
    )


def test_apply_reviews_confirmed_events_become_labels(two_track_recording):
    assert list(two_track_recording.labels) == [Segment(1, CALL, 0, 10), Segment(1, YAWN, 2, 8)]


def test_apply_reviews_rejected_yawn_does_not_cover_hands_track(two_track_recording):
    assert restrict_to_track(two_track_recording, [YAWN]).covered_spans == ((0, 10), (40, 50))


def test_compute_metrics_call_during_rejected_yawn_is_not_false_event(two_track_recording):
    calls = [Segment(1, CALL, start_s, start_s + 10) for start_s in (0, 20, 40)]
    assert compute_metrics(calls, [two_track_recording], DEFAULT_CLASSES)["false_events"] == 1


@pytest.mark.parametrize(
    ("decision", "expected"),
    [
        (("rejected", CALL, 11, 21), [("rejected", CALL, 10, 20)]),
        (("rejected", CALL, 19, 30), [(None, CALL, 10, 20)]),
        (("rejected", TEXT, 10, 20), [(None, CALL, 10, 20)]),
        (("confirmed", CALL, 12, 15), [("confirmed", CALL, 10, 20)]),
        (("confirmed", TEXT, 9, 19), [("corrected", TEXT, 9, 19)]),
        (("confirmed", YAWN, 10, 20), [(None, CALL, 10, 20), ("added", YAWN, 10, 20)]),
        (("clean", 0, 5, 18), [("rejected", CALL, 10, 20)]),
    ],
)
def test_apply_review_decisions_decision_from_other_model_applies_by_overlap(decision, expected):
    decisions = build_reviewed_recording(decision).review_decisions
    events = apply_review_decisions([Event(Segment(1, CALL, 10, 20), 0.9)], decisions, TRACKS)
    assert [(event.review, event.segment.class_id, *event.segment.span) for event in events] == expected


SEGMENTS = st.builds(
    lambda class_id, start_s, duration_s: Segment(1, class_id, start_s, start_s + duration_s),
    st.sampled_from([CALL, TEXT, YAWN]),
    st.integers(0, 40),
    st.integers(1, 15),
)
DECISIONS = st.builds(
    ReviewDecision,
    st.sampled_from(["confirmed", "corrected", "rejected", "added", "clean"]),
    SEGMENTS,
    SEGMENTS,
)


@given(st.lists(SEGMENTS, max_size=5), st.lists(DECISIONS, max_size=6), DECISIONS)
def test_apply_review_decisions_extra_decision_keeps_ids_and_predictions(segments, decisions, extra_decision):
    events = [Event(segment, 0.5) for segment in segments]
    before = apply_review_decisions(events, decisions, TRACKS)
    after = apply_review_decisions(events, [*decisions, extra_decision], TRACKS)
    assert [(event.event_id, event.predicted) for event in after[: len(before)]] == [
        (event.event_id, event.predicted) for event in before
    ]
    assert [event.predicted for event in after if event.predicted] == events


def build_result(video_id, min_confidence):
    """Return a result with 20 calls of increasing confidence, in 450 s of observed time."""
    events = [
        Event(Segment(video_id, CALL, 20 * index, 20 * index + 5), min_confidence + index / 1000, "hands")
        for index in range(20)
    ]
    return RecordingResult(
        recording=Recording(video_id, f"d{video_id}", ()),
        status="complete",
        error_messages=[],
        duration_s=500,
        observed=[Span(0, 450)],
        visible_fractions={},
        model="m",
        driver_in_training=False,
        events=events,
        tracks=TRACKS,
    )


@pytest.fixture(scope="module")
def queue():
    """The queue of two recordings. The first is less confident, and its first event has been rejected."""
    recording = build_reviewed_recording(("rejected", CALL, 0, 5))
    return list(
        iterate_review_queue([replace(build_result(1, 0.6), recording=recording), build_result(2, 0.7)])
    )


def test_review_queue_without_near_misses_has_stretch_after_three_events(queue):
    assert [review_item.kind for review_item in queue[:8]] == 2 * (3 * ["event"] + ["stretch"])


def test_review_queue_starts_with_least_confident_unreviewed_event(queue):
    assert queue[0].segment == (1, CALL, 20, 25)


def test_review_queue_two_drivers_includes_more_confident_one_early(queue):
    assert 2 in [review_item.segment.video_id for review_item in queue[:4]]


@pytest.mark.parametrize(("video_id", "start_s"), [(1, 5), (2, 0)])
def test_review_queue_segments_partition_unreviewed_observed_time(queue, video_id, start_s):
    segments = [review_item.segment for review_item in queue]
    spans = sorted(segment.span for segment in segments if segment.video_id == video_id)
    assert spans[0].start_s == start_s
    assert spans[-1].end_s == 450
    assert all(first.end_s == second.start_s for first, second in itertools.pairwise(spans))
