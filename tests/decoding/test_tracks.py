import itertools
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kndar import api
from kndar.core.types import Event, Segment
from kndar.datasets.dataset import Recording
from kndar.decoding.tracks import assign_tracks, resolve_overlaps
from kndar.outputs.tables.submission import read_predictions
from tests.support import write_dataset


@st.composite
def generate_events(draw):
    """Draw the events of one recording, each with a different class and track."""
    events = []
    for index in range(draw(st.integers(1, 6))):
        start_s = draw(st.floats(0, 30))
        segment = Segment(1, index, start_s, start_s + draw(st.floats(0.5, 10)))
        events.append(Event(segment, confidence=draw(st.floats(0, 1)), track=str(index)))
    return events


def are_disjoint(segments):
    return all(first.end_s <= second.start_s for first, second in itertools.pairwise(segments))


@pytest.mark.parametrize(
    ("second_start_s", "declared_tracks", "expected"),
    [
        pytest.param(9.5, {}, [(1, 2)], id="5% overlap"),
        pytest.param(8, {}, [(1,), (2,)], id="20% overlap"),
        pytest.param(10, {2: "mouth"}, [(1,), (2,)], id="declared track"),
    ],
)
def test_assign_tracks_overlapping_or_declared_classes_are_separated(
    second_start_s, declared_tracks, expected
):
    labels = (Segment(1, 1, 0, 10), Segment(1, 2, second_start_s, 20))
    assert list(assign_tracks([Recording(1, "", (), labels)], declared_tracks).values()) == expected


@given(generate_events())
def test_resolve_overlaps_random_events_returns_disjoint_segments(events):
    assert are_disjoint(resolve_overlaps(events))


@given(generate_events())
def test_resolve_overlaps_random_events_retains_most_confident_untrimmed(events):
    most_confident = max(events, key=lambda event: event.confidence)
    assert most_confident.segment in resolve_overlaps(events)


@pytest.fixture(scope="module")
def nested_class_run(cluster, tmp_path_factory):
    """A run on data in which class 2 occurs only during class 1."""
    directory = tmp_path_factory.mktemp("nested")
    actions = ((1, 4, 16), (2, 8, 12), (1, 22, 36), (2, 27, 31))
    training_dataset = write_dataset(directory / "train", dict.fromkeys("abc", actions))
    test_dataset = write_dataset(directory / "test", {"d": actions})
    return api.run(training_dataset, test_dataset, out=directory / "store")


def test_run_nested_class_recalls_both_classes(nested_class_run):
    assert [row["recall"] for row in nested_class_run.metrics["per_class"]] == [1, 1]


def test_run_nested_class_uses_two_tracks(nested_class_run):
    assert len(set(nested_class_run.events["track"].to_pylist())) == 2


def test_run_nested_class_writes_disjoint_submission(nested_class_run):
    assert are_disjoint(read_predictions(Path(nested_class_run.submission)))
