"""The AI City Challenge's two rules for matching predictions to labels of the same video and class."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence

from kndar.core.spans import compute_iou
from kndar.core.types import Segment, VideoId

OVERLAP_TOLERANCE_S = 10
F1_TOLERANCE_S = 1
# Times are parsed from decimal text, and 2.2 - 1.2 must count as 1.
ROUNDING_TOLERANCE_S = 1e-6

Match = tuple[Segment, Segment]
"""A label and its prediction."""


def find_overlap_matches(predictions: Iterable[Segment], labels: Iterable[Segment]) -> list[Match]:
    """Match each label, in order of start, to the unmatched prediction with the highest nonzero IoU.

    Both boundaries of the prediction must be within `OVERLAP_TOLERANCE_S` of the label's.
    """
    unmatched = _group_by_video_and_class(predictions)
    matches = []
    for key, group in _group_by_video_and_class(labels).items():
        candidates = unmatched.get(key, [])
        for label in group:
            ious = {
                index: compute_iou(label, candidates[index])
                for index in _find_within_tolerance(label, candidates, OVERLAP_TOLERANCE_S)
            }
            if any(ious.values()):
                best_index = max(ious, key=ious.__getitem__)
                matches.append((label, candidates.pop(best_index)))
    return matches


def compute_overlap_score(predictions: Sequence[Segment], labels: Sequence[Segment]) -> float:
    """Return the mean IoU, in which each unmatched label and each unmatched prediction counts as 0."""
    matches = find_overlap_matches(predictions, labels)
    term_count = len(predictions) + len(labels) - len(matches)
    return sum(compute_iou(label, prediction) for label, prediction in matches) / max(term_count, 1)


def find_f1_matches(predictions: Iterable[Segment], labels: Iterable[Segment]) -> list[Match]:
    """Match each label to the first unmatched prediction with both boundaries within `F1_TOLERANCE_S`."""
    unmatched = _group_by_video_and_class(predictions)
    matches = []
    for key, group in _group_by_video_and_class(labels).items():
        candidates = unmatched.get(key, [])
        for label in group:
            if indices := _find_within_tolerance(label, candidates, F1_TOLERANCE_S):
                matches.append((label, candidates.pop(indices[0])))
    return matches


def _group_by_video_and_class(segments: Iterable[Segment]) -> dict[tuple[VideoId, int], list[Segment]]:
    """Return groups that are sorted by time."""
    groups = defaultdict(list)
    for segment in sorted(segments, key=lambda segment: segment.span):
        groups[segment.video_id, segment.class_id].append(segment)
    return groups


def _find_within_tolerance(label: Segment, candidates: list[Segment], tolerance_s: float) -> list[int]:
    """Return the indices of the sorted `candidates` with both boundaries within `tolerance_s` of `label`."""
    max_error_s = tolerance_s + ROUNDING_TOLERANCE_S
    start = bisect_left(candidates, label.start_s - max_error_s, key=lambda segment: segment.start_s)
    stop = bisect_right(candidates, label.start_s + max_error_s, key=lambda segment: segment.start_s)
    return [
        index for index in range(start, stop) if abs(candidates[index].end_s - label.end_s) <= max_error_s
    ]
