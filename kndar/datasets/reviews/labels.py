"""Apply reviews to a dataset's labels. A review covers only its own span."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from kndar.core.spans import compute_enclosing_span, compute_overlap_s, merge_spans, subtract_spans
from kndar.core.types import Segment, VideoId
from kndar.datasets.classes import Classes
from kndar.datasets.dataset import DatasetWarning, Recording, ReviewDecision
from kndar.datasets.reviews.matching import is_mostly_inside
from kndar.datasets.reviews.records import ReviewRecord
from kndar.datasets.reviews.validation import check_review_class


def apply_reviews(
    recordings: Sequence[Recording],
    reviews: Iterable[ReviewRecord],
    classes: Classes,
    warnings: list[DatasetWarning],
) -> tuple[Recording, ...]:
    """Return `recordings` with the labels and covered time that result from `reviews`, applied in order.

    A rejected event becomes background. Each review overrides the labels of other origins in its span.
    """
    video_ids = {recording.video_id for recording in recordings}
    reviews_by_id = defaultdict[VideoId, list[ReviewRecord]](list)
    tracks: dict[int, str] = {}
    for review in reviews:
        segment = review.segment
        if segment.video_id not in video_ids:
            warnings.append(review.create_warning(f"there is no recording {segment.video_id}", "skipped"))
        elif segment.start_s == segment.end_s:
            warnings.append(review.create_warning("the segment is empty", "skipped"))
        else:
            check_review_class(review, classes)
            reviews_by_id[segment.video_id].append(review)
            if review.track and review.decision.predicted.class_id == segment.class_id:
                tracks[segment.class_id] = review.track
    tracks |= classes.tracks
    return tuple(
        _apply_to_recording(recording, reviews_by_id[recording.video_id], tracks, warnings)
        for recording in recordings
    )


def _apply_to_recording(
    recording: Recording,
    reviews: Sequence[ReviewRecord],
    tracks: Mapping[int, str],
    warnings: list[DatasetWarning],
) -> Recording:
    if not reviews:
        return recording
    origins_by_label: dict[Segment, str | None] = dict.fromkeys(recording.labels)
    clean_spans = []
    reviewed_segments = set()
    for review in reviews:
        if review.decision.review == "clean":
            clean_spans.append(review.segment.span)
        else:
            _update_labels(origins_by_label, review, tracks, warnings)
            reviewed_segments |= {review.segment, review.decision.predicted}
    covered_on_all_tracks = merge_spans([*recording.covered_spans, *clean_spans])
    covered_on_one_track = tuple(
        segment.replace_span(span)
        for segment in sorted(reviewed_segments)
        for span in subtract_spans(segment.span, covered_on_all_tracks)
    )
    return replace(
        recording,
        labels=tuple(sorted(origins_by_label, key=lambda label: (label.span, label.class_id))),
        covered_spans=merge_spans(
            [*covered_on_all_tracks, *(segment.span for segment in covered_on_one_track)]
        ),
        review_decisions=tuple(review.decision for review in reviews),
        single_track_coverage=covered_on_one_track,
    )


def _update_labels(
    origins_by_label: dict[Segment, str | None],
    review: ReviewRecord,
    tracks: Mapping[int, str],
    warnings: list[DatasetWarning],
) -> None:
    """Update the labels that `review` overlaps on its track, and add its segment unless it is merged."""
    decision = review.decision
    track = tracks.get(review.segment.class_id)
    is_new_label = decision.is_label
    for label, origin in list(origins_by_label.items()):
        is_other_track = track and tracks.get(label.class_id, track) != track
        if not compute_overlap_s(label, review.segment) or origin == review.origin or is_other_track:
            continue
        if _is_same_action(label, decision):
            replacements = [_extend_label(label, review.segment)]
            is_new_label = False
        else:
            replacements = _trim_label(label, decision)
        del origins_by_label[label]
        origins_by_label |= dict.fromkeys(replacements, origin)
        is_duplicate = decision.is_label and label == review.segment
        if replacements != [label] and not is_duplicate and review.line:
            cause = f"it overlaps the label of class {label.class_id} that starts at {label.start_s:g} s"
            warnings.append(review.create_warning(cause, "the review takes precedence within its span"))
    if is_new_label:
        origins_by_label[review.segment] = review.origin


def _is_same_action(label: Segment, decision: ReviewDecision) -> bool:
    """Return whether `decision` labels the same action as `label`, without correcting it."""
    is_correction = decision.review == "corrected" and is_mostly_inside(label, decision.segment)
    return decision.is_label and label.class_id == decision.segment.class_id and not is_correction


def _extend_label(label: Segment, segment: Segment) -> Segment:
    if is_mostly_inside(segment, label):
        return label
    return label.replace_span(compute_enclosing_span(label, segment))


def _trim_label(label: Segment, decision: ReviewDecision) -> list[Segment]:
    """Return the parts of `label` that `decision` does not override."""
    if decision.review == "rejected" and label.class_id != decision.segment.class_id:
        return [label]
    if is_mostly_inside(label, decision.segment):
        return []
    return [label.replace_span(span) for span in subtract_spans(label.span, [decision.segment.span])]
