import pytest
from hypothesis import given
from hypothesis import strategies as st

from kndar.core.spans import WHOLE_RECORDING
from kndar.core.types import Segment, Span
from kndar.datasets.classes import EDITIONS
from kndar.datasets.dataset import Recording
from kndar.evaluation.metrics import compute_metrics

HEADLINE_NAMES = ("overlap", "f1", "precision", "recall", "labelled_time")
VIDEO_ID = 1
ACTION_LISTS = st.lists(
    st.builds(
        lambda class_id, start, length: (class_id, start / 2, (start + length) / 2),
        class_id=st.integers(1, 3),
        start=st.integers(0, 99),
        length=st.integers(1, 40),
    ),
    max_size=12,
)


def score_actions(predictions, labels, covered_spans=WHOLE_RECORDING, edition="aicity2024", observed=None):
    """Return the metrics of one recording. An action is a tuple of class id, start and end in seconds."""
    recording = Recording(
        VIDEO_ID, "ann", (), tuple(Segment(VIDEO_ID, *label) for label in labels), covered_spans
    )
    segments = [Segment(VIDEO_ID, *prediction) for prediction in predictions]
    return compute_metrics(segments, [recording], EDITIONS[edition], observed)


def compute_headline_values(predictions, labels):
    metrics = score_actions(predictions, labels)
    return [metrics[name] for name in HEADLINE_NAMES]


@pytest.fixture(scope="module")
def example_metrics():
    """The metrics of a late start, a match, a wrong class and a false event, in half an hour."""
    return score_actions(
        predictions=[(1, 12, 30), (2, 41, 50), (3, 60, 70), (3, 90, 95)],
        labels=[(1, 10, 30), (2, 40, 50), (1, 60, 70)],
        observed={VIDEO_ID: [Span(0, 1800)]},
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("overlap", pytest.approx(1.8 / 5)),
        ("f1", pytest.approx(2 / 7)),
        ("precision", pytest.approx(1 / 4)),
        ("recall", pytest.approx(1 / 3)),
        ("labelled_time", pytest.approx(27 / 40)),
        ("false_events_per_hour", 4),
        ("boundary_error_s", 0.5),
    ],
)
def test_compute_metrics_example_returns_derived_value(example_metrics, name, expected):
    assert example_metrics[name] == expected


@pytest.mark.parametrize(("name", "expected"), [("precision", [1, 1, 0]), ("recall", [0.5, 1, 0])])
def test_compute_metrics_example_returns_values_per_class(example_metrics, name, expected):
    assert [row[name] for row in example_metrics["per_class"]] == expected


def test_compute_metrics_example_returns_confusion_matrix(example_metrics):
    assert example_metrics["confusion"]["counts"] == [[1, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 1, 0]]


def test_f1_error_equal_to_tolerance_matches():
    assert score_actions([(1, 2.2, 5)], [(1, 1.2, 5)])["f1"] == 1


@pytest.mark.parametrize(("start_s", "expected"), [(10, 0.9), (10.1, 0)])
def test_overlap_late_start_matches_up_to_tolerance(start_s, expected):
    assert score_actions([(1, start_s, 100)], [(1, 0, 100)])["overlap"] == expected


def test_overlap_background_and_uncovered_predictions_are_ignored():
    predictions = [(0, 0, 5), (1, 10, 20), (1, 50, 60)]
    assert score_actions(predictions, [(1, 10, 20)], covered_spans=(Span(0, 30),))["overlap"] == 1


def test_overlap_edition_with_class_0_scores_it():
    assert score_actions([(0, 0, 5), (1, 10, 20)], [(1, 10, 20)], edition="aicity2022")["overlap"] == 0.5


@pytest.mark.parametrize(("prediction", "expected"), [((1, 0, 3600), 0), ((1, 5, 25), 0.5)])
def test_overlap_prediction_beyond_covered_time_is_not_clipped(prediction, expected):
    assert score_actions([prediction], [(1, 10, 20)], covered_spans=(Span(10, 20),))["overlap"] == expected


@given(ACTION_LISTS, ACTION_LISTS)
def test_headline_metrics_random_actions_are_fractions(predictions, labels):
    assert all(0 <= value <= 1 + 1e-9 for value in compute_headline_values(predictions, labels))


@given(ACTION_LISTS, ACTION_LISTS)
def test_headline_metrics_reversed_input_are_unchanged(predictions, labels):
    expected = compute_headline_values(predictions, labels)
    assert compute_headline_values(predictions[::-1], labels[::-1]) == pytest.approx(expected)


@given(ACTION_LISTS)
def test_headline_metrics_predictions_equal_to_labels_are_1_unless_empty(labels):
    expected = 1 if labels else 0
    assert compute_headline_values(labels, labels) == pytest.approx([expected] * len(HEADLINE_NAMES))
