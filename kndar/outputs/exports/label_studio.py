"""Export events as Label Studio tasks with predictions."""

import json
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from kndar.core.types import Segment
from kndar.datasets.classes import Classes
from kndar.datasets.labels.annotation_tools import EXPORT_METADATA_KEY, to_frame_range
from kndar.outputs.exports.recordings import (
    FPS,
    ExportedRecording,
    assign_class_titles,
    build_import_metadata,
    convert_to_ms,
)


def build_label_studio_files(recordings: Sequence[ExportedRecording], classes: Classes) -> dict[str, str]:
    """Return the text of the tasks and of the labelling interface, by file name."""
    titles = assign_class_titles(classes, recordings)
    tasks = [_build_task(recording, titles) for recording in recordings]
    return {"tasks.json": json.dumps(tasks, indent=1), "interface.xml": _format_interface(titles)}


def _build_task(recording: ExportedRecording, titles: Mapping[int, str]) -> dict[str, Any]:
    regions = [_build_region(index, event, titles) for index, event in enumerate(recording.events)]
    return {
        "data": {
            "video": _format_video_url(recording.media[0]) if recording.media else "",
            "fps": FPS,
            "driver": recording.result.recording.driver,
            EXPORT_METADATA_KEY: build_import_metadata(recording, titles),
        },
        "predictions": [{"model_version": recording.result.model, "result": regions}],
    }


def _format_video_url(uri: str) -> str:
    return uri if "://" in uri else f"/data/local-files/?d={quote(uri.lstrip('/'))}"


def _build_region(index: int, event: Segment, titles: Mapping[int, str]) -> dict[str, Any]:
    """Return one event. Its id keeps the exact times, which the frame numbers round."""
    start_ms, end_ms = convert_to_ms(event)
    return {
        "id": f"{index}_{start_ms}ms_{end_ms}ms",
        "type": "timelinelabels",
        "from_name": "actions",
        "to_name": "video",
        "value": {
            "ranges": [to_frame_range(start_ms / 1000, end_ms / 1000, FPS)],
            "timelinelabels": [titles[event.class_id]],
        },
    }


def _format_interface(titles: Mapping[int, str]) -> str:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Video", name="video", value="$video", frameRate=str(FPS))
    labels = ElementTree.SubElement(view, "TimelineLabels", name="actions", toName="video")
    for title in titles.values():
        ElementTree.SubElement(labels, "Label", value=title)
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode")
