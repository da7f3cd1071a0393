"""Helpers common to the annotation tool exports, which `datasets/labels/annotation_tools.py` parses."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kndar.core.types import Segment
from kndar.datasets.classes import Classes
from kndar.outputs.run_results import RecordingResult

# The frame rate that is declared to tools which count in frames.
FPS = 25


class ExportedRecording(NamedTuple):
    """A recording's result, with the file name and the videos of its export."""

    result: RecordingResult
    name: str
    """The stem of its file names."""
    media: Sequence[str]
    """The URIs of videos that each start at the start of the recording."""

    @property
    def events(self) -> list[Segment]:
        return sorted(self.result.accepted_segments, key=lambda segment: segment.span)


def assign_class_titles(classes: Classes, recordings: Sequence[ExportedRecording]) -> dict[int, str]:
    """Return a unique title for each class id. A name that several classes have gets the id appended."""
    event_class_ids = {event.class_id for recording in recordings for event in recording.events}
    names = {class_id: classes.get_name(class_id) for class_id in sorted({*classes.names, *event_class_ids})}
    all_names = list(names.values())
    return {
        class_id: name if all_names.count(name) == 1 else f"{name} {class_id}"
        for class_id, name in names.items()
    }


def build_import_metadata(recording: ExportedRecording, titles: Mapping[int, str]) -> dict[str, Any]:
    """Return the video id and class ids, which are embedded in a file so that it loads back as labels."""
    return {
        "video_id": str(recording.result.recording.video_id),
        "classes": {title: class_id for class_id, title in titles.items()},
    }


def convert_to_ms(segment: Segment) -> tuple[int, int]:
    """Return the start and end of `segment` in whole milliseconds."""
    return round(1000 * segment.start_s), round(1000 * segment.end_s)
