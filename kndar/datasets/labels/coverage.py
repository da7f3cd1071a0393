"""Attach labels to recordings, and determine which time the labels cover."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from kndar.core.spans import WHOLE_RECORDING, merge_spans, subtract_spans
from kndar.core.types import Segment, Span, VideoId
from kndar.datasets.classes import Classes
from kndar.datasets.dataset import DatasetWarning, Recording, parse_video_id
from kndar.datasets.labels.label_tables import LabelRow, parse_span
from kndar.datasets.tables.delimited_text import read_rows


def read_reviewed_spans(
    uri: str, video_ids: Iterable[VideoId], warnings: list[DatasetWarning]
) -> dict[VideoId, list[Span]]:
    """Read `reviewed.csv`, which lists the annotated spans of partly annotated recordings."""
    valid_ids = set(video_ids)
    spans_by_id = defaultdict(list)
    for row in read_rows(uri, ("video_id", "start_s", "end_s")):
        video_id = row.parse_cell("video_id", parse_video_id)
        if video_id in valid_ids:
            spans_by_id[video_id].append(parse_span(row))
        else:
            warnings.append(DatasetWarning(uri, row.line, f"there is no recording {video_id}", "skipped"))
    return spans_by_id


def restrict_to_track(recording: Recording, other_class_ids: Collection[int]) -> Recording:
    """Return `recording` with one track's labels and covered time. `other_class_ids` are on other tracks."""
    track_spans = [
        segment.span for segment in recording.single_track_coverage if segment.class_id not in other_class_ids
    ]
    other_spans = [
        segment.span for segment in recording.single_track_coverage if segment.class_id in other_class_ids
    ]
    common_spans = [part for span in recording.covered_spans for part in subtract_spans(span, other_spans)]
    labels = tuple(label for label in recording.labels if label.class_id not in other_class_ids)
    return replace(recording, labels=labels, covered_spans=merge_spans([*track_spans, *common_spans]))


def attach_labels(
    recordings: Sequence[Recording],
    labels: Iterable[LabelRow],
    reviewed_spans: dict[VideoId, list[Span]],
    classes: Classes,
    warnings: list[DatasetWarning],
) -> tuple[Recording, ...]:
    """Return `recordings` with their labels. Labels cover a whole recording that has no `reviewed_spans`."""
    segments_by_id: dict[VideoId, set[Segment]] = {recording.video_id: set() for recording in recordings}
    for segment, row in labels:
        if segment.class_id not in classes.names and segment.class_id != 0:
            raise row.create_error(f"class {segment.class_id} is not among the classes {classes.ids}")
        if segment.video_id not in segments_by_id:
            cause = f"there is no recording {segment.video_id}"
        elif segment.start_s == segment.end_s:
            cause = "the segment is empty"
        elif segment in segments_by_id[segment.video_id]:
            cause = "it repeats an earlier line"
        else:
            segments_by_id[segment.video_id].add(segment)
            continue
        warnings.append(DatasetWarning(row.file, row.line, cause, "skipped"))

    def label_recording(recording: Recording) -> Recording:
        segments = sorted(
            segments_by_id[recording.video_id], key=lambda segment: (segment.span, segment.class_id)
        )
        if spans := reviewed_spans.get(recording.video_id):
            covered_spans = merge_spans([*spans, *(segment.span for segment in segments)])
        else:
            covered_spans = WHOLE_RECORDING if segments else ()
        actions = tuple(segment for segment in segments if segment.class_id in classes.names)
        return replace(recording, labels=actions, covered_spans=covered_spans)

    return tuple(map(label_recording, recordings))
