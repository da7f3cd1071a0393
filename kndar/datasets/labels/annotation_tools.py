"""Labels from the files of ELAN, BORIS and Label Studio."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree

from kndar.core.errors import InputError
from kndar.core.names import normalize_name
from kndar.core.types import Segment, VideoId
from kndar.datasets.classes import DEFAULT_CLASSES, Classes
from kndar.datasets.dataset import Recording, parse_video_id
from kndar.datasets.labels.label_tables import LabelRow, read_segments, resolve_file_references
from kndar.datasets.tables.delimited_text import Row, parse_class_id, read_text
from kndar.storage import filesystem

TOOL_FILE_PATTERN = r"labels/.*\.(eaf|boris|json)"
EXPORT_METADATA_KEY = "kndar"
"""The key under which an export stores its video id and class ids."""
LABEL_STUDIO_DEFAULT_FPS = 24
MAX_TIME_S = 1e9
# Rounding removes the floating-point error of subtracting a time offset.
BORIS_TIME_DECIMALS = 6


class Annotation(NamedTuple):
    """A span with a class name, or with a class id as text."""

    class_name: str
    start_s: float
    end_s: float


class AnnotationDocument(NamedTuple):
    """The annotations of one recording."""

    video_reference: str
    """Its video id, or the name of one of its files."""
    annotations: Sequence[Annotation]
    exported_ids: Mapping[str, int] = {}
    """The class ids by name. Empty unless kndar exported the file."""


def find_tool_files(uri: str) -> list[str]:
    """Return the URIs of the annotation tool files at `uri`, which is a file or a directory."""
    if filesystem.get_file_info(uri):
        uris = [uri]
    else:
        uris = [
            file_uri
            for file_uri in filesystem.list_file_uris(uri)
            if not re.fullmatch(r"\..*|export\.json", filesystem.get_basename(file_uri))
        ]
    return [file_uri for file_uri in uris if _get_extension(file_uri) in PARSERS_BY_EXTENSION]


def read_labels(uri: str, classes: Classes | None = None) -> list[LabelRow]:
    """Read the annotation tool files at `uri`, or if there are none, read `uri` as a label table."""
    tool_uris = find_tool_files(uri)
    if not tool_uris:
        return read_segments(uri, classes)
    labels, _ = read_tool_files(tool_uris, classes, ())
    return labels


def read_tool_files(
    uris: Sequence[str], classes: Classes | None, recordings: Sequence[Recording]
) -> tuple[list[LabelRow], set[VideoId]]:
    """Return the labels, and the ids of the recordings that the files cover, even with no label."""
    labels: list[LabelRow] = []
    # An empty label for each document, so that its video reference is resolved too.
    placeholders = []
    for uri in uris:
        try:
            parse_file = PARSERS_BY_EXTENSION[_get_extension(uri)]
            documents = list(parse_file(read_text(uri), filesystem.get_basename(uri), classes))
            for document in documents:
                video_id = parse_video_id(document.video_reference)
                placeholders.append(LabelRow(Segment(video_id, 0, 0, 0), Row(uri, 0, {})))
                labels += _convert_annotations(uri, video_id, document, classes)
        except (ValueError, LookupError, TypeError, AttributeError, ElementTree.ParseError) as error:
            raise InputError(
                f"{uri}: cannot be read as a file of ELAN, BORIS or Label Studio ({error!r})"
            ) from error
    labels = resolve_file_references(labels, recordings)
    return labels, {label.segment.video_id for label in resolve_file_references(placeholders, recordings)}


def _convert_annotations(
    uri: str, video_id: VideoId, document: AnnotationDocument, classes: Classes | None
) -> Iterator[LabelRow]:
    for name, start_s, end_s in document.annotations:
        class_id = _resolve_class_id(name, classes, document.exported_ids)
        if class_id is None or not 0 <= start_s <= end_s < MAX_TIME_S:
            cause = "is not a class" if class_id is None else f"ends at {end_s:g} s"
            raise InputError(f"{uri}: {name!r}, at {start_s:g} s of {document.video_reference}, {cause}")
        row = Row(uri, 0, {"class_name": "" if name.isdigit() else name})
        yield LabelRow(Segment(video_id, class_id, start_s, end_s), row)


def _resolve_class_id(name: str, classes: Classes | None, exported_ids: Mapping[str, int]) -> int | None:
    """Return the id of the class `name`, or `name` parsed as an id, or None.

    `classes` take precedence over `exported_ids`. Without `classes`, `DEFAULT_CLASSES` are the fallback.
    """
    listed_ids = {class_name: class_id for class_id, class_name in (classes or DEFAULT_CLASSES).names.items()}
    for ids_by_name in (listed_ids, exported_ids) if classes else (exported_ids, listed_ids):
        matching_ids = [
            class_id
            for class_name, class_id in ids_by_name.items()
            if normalize_name(class_name) == normalize_name(name)
        ]
        if len(matching_ids) == 1:
            return matching_ids[0]
    try:
        return exported_ids[name] if name in exported_ids else parse_class_id(name)
    except ValueError:
        return None


def _get_extension(uri: str) -> str:
    _, _, extension = uri.lower().rpartition(".")
    return extension


def _parse_file_name(url: str) -> str:
    return re.split(r"[/\\]", unquote(url))[-1]


def _parse_elan(text: str, file_name: str, classes: Classes | None) -> Iterator[AnnotationDocument]:
    """Parse every time-aligned tier. An annotation's class is its value, or else the name of its tier.

    pympi's parser is not used: it needs a local path, rejects a `LICENSE` without a URL, and reports no line.
    """
    root = ElementTree.fromstring(text)
    export_metadata = json.loads(root.findtext(f"HEADER/PROPERTY[@NAME='{EXPORT_METADATA_KEY}']") or "{}")
    file_stem, _, _ = file_name.rpartition(".")
    media = next((element.attrib for element in root.iter("MEDIA_DESCRIPTOR")), {"MEDIA_URL": file_stem})
    origin_ms = 0 if export_metadata else int(media.get("TIME_ORIGIN", 0))
    exported_ids = export_metadata.get("classes", {})
    times_by_slot = {slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE") for slot in root.iter("TIME_SLOT")}

    def is_class(name: str) -> bool:
        return _resolve_class_id(name, classes, exported_ids) is not None

    def get_time_s(slot_id: str | None) -> float:
        return (int(times_by_slot[slot_id] or "") + origin_ms) / 1000

    tiers = []
    for tier_element in root.iter("TIER"):
        tier_name = tier_element.attrib["TIER_ID"]
        annotations = []
        for element in tier_element.iter("ALIGNABLE_ANNOTATION"):
            value = (element.findtext("ANNOTATION_VALUE") or "").strip()
            class_name = tier_name if not is_class(value) and is_class(tier_name) else value
            start_s = get_time_s(element.get("TIME_SLOT_REF1"))
            end_s = get_time_s(element.get("TIME_SLOT_REF2"))
            annotations.append(Annotation(class_name, start_s, end_s))
        tiers.append(annotations)
    # A tier with no class contains comments. If no tier has a class, all are used, so that it is an error.
    label_tiers = [tier for tier in tiers if any(is_class(annotation.class_name) for annotation in tier)]
    yield AnnotationDocument(
        export_metadata.get("video_id") or _parse_file_name(media["MEDIA_URL"]),
        [annotation for tier in label_tiers or tiers for annotation in tier],
        exported_ids,
    )


def _parse_boris(text: str, file_name: str, classes: Classes | None) -> Iterator[AnnotationDocument]:
    """Parse a project's state events, each of which starts with one entry and stops with the next."""
    project = json.loads(text)
    state_behaviors = {
        behavior["code"]: behavior
        for behavior in project["behaviors_conf"].values()
        if behavior["type"].startswith("State")
    }
    exported_ids = {}
    for code, behavior in state_behaviors.items():
        if match := re.fullmatch(rf"{EXPORT_METADATA_KEY} class (\d+)", behavior.get("description", "")):
            exported_ids[code] = int(match[1])
    for observation_id, observation in project["observations"].items():
        open_starts_s: dict[tuple[str, str, str], float] = {}
        annotations = []
        for time, subject, code, modifier, *_ in observation["events"]:
            t_s = round(float(time) - float(observation.get("time offset", 0)), BORIS_TIME_DECIMALS)
            state_key = (subject, code, modifier)
            if state_key in open_starts_s:
                annotations.append(Annotation(code, open_starts_s.pop(state_key), t_s))
            elif code in state_behaviors:
                open_starts_s[state_key] = t_s
        if open_starts_s:
            (_, code, _), start_s = next(iter(open_starts_s.items()))
            raise ValueError(f"{code} starts at {start_s:g} s of {observation_id}, and never stops")
        # BORIS lists media files by player, from "1". In an export, the observation id is the video id.
        media_paths = [] if exported_ids else (observation["file"] or {}).get("1")
        video_reference = _parse_file_name(media_paths[0]) if media_paths else observation_id
        yield AnnotationDocument(video_reference, annotations, exported_ids)


def _parse_label_studio(text: str, file_name: str, classes: Classes | None) -> Iterator[AnnotationDocument]:
    """Parse each task's last annotation. Predictions are used only in a file that was never imported."""
    for task in json.loads(text):
        task_data = task["data"]
        revisions = task["annotations" if "annotations" in task else "predictions"]
        revisions = [revision for revision in revisions if not revision.get("was_cancelled")]
        if not revisions:
            continue
        export_metadata = task_data.get(EXPORT_METADATA_KEY, {})
        fps = float(task_data.get("fps", LABEL_STUDIO_DEFAULT_FPS))
        video_reference = export_metadata.get("video_id")
        if not video_reference:
            upload_name = _parse_file_name(task_data.get("video") or task_data["video_url"])
            # Label Studio prefixes the name of an upload with eight hexadecimal digits.
            video_reference = re.sub(r"^[0-9a-f]{8}-", "", upload_name)
        annotations = [
            annotation for region in revisions[-1]["result"] for annotation in _parse_region(region, fps)
        ]
        yield AnnotationDocument(video_reference, annotations, export_metadata.get("classes", {}))


def to_frame_range(start_s: float, end_s: float, fps: float) -> dict[str, int]:
    """Return a span as a Label Studio frame range: frames count from 1, and both ends are inclusive."""
    start_frame = round(start_s * fps) + 1
    return {"start": start_frame, "end": max(round(end_s * fps), start_frame)}


def _parse_region(region: dict[str, Any], fps: float) -> Iterator[Annotation]:
    value = region.get("value", {})
    if "start" in value:  # an audio region, whose times are in seconds
        for class_name in value.get("labels", ()):
            yield Annotation(class_name, float(value["start"]), float(value["end"]))
    # The id of an exported region contains its exact times, which apply unless its frames were edited.
    exported_times_s = [int(time_ms) / 1000 for time_ms in re.findall(r"_(\d+)ms", str(region.get("id")))]
    for frame_range in value.get("ranges", ()):
        if (
            len(exported_times_s) == 2
            and to_frame_range(exported_times_s[0], exported_times_s[1], fps) == frame_range
        ):
            start_s, end_s = exported_times_s
        else:
            start_s = (frame_range["start"] - 1) / fps
            end_s = frame_range["end"] / fps
        for class_name in value["timelinelabels"]:
            yield Annotation(class_name, start_s, end_s)


PARSERS_BY_EXTENSION: dict[str, Callable[[str, str, Classes | None], Iterator[AnnotationDocument]]] = {
    "eaf": _parse_elan,
    "boris": _parse_boris,
    "json": _parse_label_studio,
}
