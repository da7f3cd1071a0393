"""Export events as ELAN annotation files."""

import json
from collections.abc import Mapping, Sequence

from pympi import Elan

from kndar.datasets.classes import Classes
from kndar.datasets.labels.annotation_tools import EXPORT_METADATA_KEY
from kndar.outputs.exports.recordings import (
    ExportedRecording,
    assign_class_titles,
    build_import_metadata,
    convert_to_ms,
)

DEFAULT_TIER = "actions"
XML_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'


def build_elan_files(recordings: Sequence[ExportedRecording], classes: Classes) -> dict[str, str]:
    """Return the text of one `.eaf` file for each recording, by file name."""
    titles = assign_class_titles(classes, recordings)
    return {f"{recording.name}.eaf": _format_document(recording, titles) for recording in recordings}


def _format_document(recording: ExportedRecording, titles: Mapping[int, str]) -> str:
    tracks = recording.result.tracks
    document = Elan.Eaf(author=EXPORT_METADATA_KEY)
    document.remove_tier("default")
    document.add_property(EXPORT_METADATA_KEY, json.dumps(build_import_metadata(recording, titles)))
    for uri in recording.media:
        document.add_linked_file(uri if "://" in uri else f"file://{uri}", mimetype="video/mp4")
    for track in dict.fromkeys(tracks.values() or [DEFAULT_TIER]):
        document.add_tier(track)
    tier_ends_ms: dict[str, int] = {}
    for event in recording.events:
        start_ms, end_ms = convert_to_ms(event)
        end_ms = max(end_ms, start_ms + 1)
        tier = _find_free_tier(tracks.get(event.class_id, DEFAULT_TIER), start_ms, tier_ends_ms)
        if tier not in document.tiers:
            document.add_tier(tier)
        document.add_annotation(tier, start_ms, end_ms, titles[event.class_id])
        tier_ends_ms[tier] = end_ms
    return f"{XML_DECLARATION}\n{Elan.to_string(document)}"


def _find_free_tier(track: str, start_ms: int, tier_ends_ms: Mapping[str, int]) -> str:
    """Return the first of `track`, `track 2`, ... that ends by `start_ms`. A tier may hold no overlaps."""
    tier = track
    suffix = 1
    while tier_ends_ms.get(tier, 0) > start_ms:
        suffix += 1
        tier = f"{track} {suffix}"
    return tier
