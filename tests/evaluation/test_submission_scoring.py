import pytest

from kndar.commands.evaluate import evaluate
from kndar.core.errors import InputError
from kndar.core.types import Segment
from kndar.outputs.tables.submission import format_submission, read_predictions
from tests.support import get_test_data_path

VIDEO_IDS = range(1, 9)
FRACTIONAL_SEGMENTS = [Segment(1, 2, 0.5, 3.4), Segment("my trip", 1, 4.6, 4.9)]


@pytest.mark.parametrize("labels_path", ["a1-scores/labels.txt", "a1-scores"])
def test_evaluate_example_submission_returns_reference_values(labels_path):
    metrics = evaluate(
        get_test_data_path("a1-scores/example-submission.txt"), get_test_data_path(labels_path)
    )
    assert round(metrics.overlap, 4) == 0.6228
    assert round(metrics.f1, 4) == 0.6596


def test_format_submission_fractional_times_writes_whole_seconds():
    assert format_submission(FRACTIONAL_SEGMENTS) == '1 2 1 3\n"my trip" 1 4 5\n'


def test_read_predictions_formatted_submission_returns_rounded_segments(tmp_path):
    path = tmp_path / "submission.txt"
    path.write_text(format_submission(FRACTIONAL_SEGMENTS))
    assert read_predictions(str(path)) == [Segment(1, 2, 1, 3), Segment("my trip", 1, 4, 5)]


def test_evaluate_no_common_video_id_raises(tmp_path):
    path = tmp_path / "submission.txt"
    path.write_text("2402603 1 0 5")
    with pytest.raises(InputError, match="none of its video ids"):
        evaluate(str(path), get_test_data_path("a1-scores/labels.txt"))


def write_segments(path, ends_s):
    """Write one segment of class 1 for each video id in `ends_s`, from 10 s to that video's end."""
    path.write_text("".join(f"{video_id} 1 10 {end_s}\n" for video_id, end_s in ends_s.items()))
    return path


@pytest.fixture(scope="module")
def paired_metrics(tmp_path_factory):
    """The metrics of a candidate and its baseline. The candidate's overlap is 0.05 higher in every video."""
    directory = tmp_path_factory.mktemp("paired")
    labels = write_segments(directory / "labels.txt", dict.fromkeys(VIDEO_IDS, 30))
    baseline = write_segments(directory / "baseline.txt", {video_id: 20 + video_id for video_id in VIDEO_IDS})
    candidate = write_segments(
        directory / "candidate.txt", {video_id: 21 + video_id for video_id in VIDEO_IDS}
    )
    return evaluate(candidate, labels, against=baseline), evaluate(baseline, labels)


def test_evaluate_small_constant_gain_has_overlapping_intervals(paired_metrics):
    candidate, baseline = paired_metrics
    candidate_lower, _ = candidate.intervals["overlap"]
    _, baseline_upper = baseline.intervals["overlap"]
    assert candidate_lower < baseline.overlap < candidate.overlap < baseline_upper


def test_evaluate_against_baseline_returns_difference(paired_metrics):
    candidate, _ = paired_metrics
    assert candidate.difference["overlap"] == pytest.approx(0.05)


def test_evaluate_small_constant_gain_has_exact_paired_interval(paired_metrics):
    candidate, _ = paired_metrics
    assert candidate.difference["intervals"]["overlap"] == pytest.approx([0.05, 0.05])


def test_evaluate_one_labelled_video_has_no_interval(tmp_path):
    predictions = write_segments(
        tmp_path / "predictions.txt", {video_id: 21 + video_id for video_id in VIDEO_IDS}
    )
    labels = write_segments(tmp_path / "labels.txt", {1: 30})
    assert evaluate(predictions, labels).intervals["overlap"] is None
