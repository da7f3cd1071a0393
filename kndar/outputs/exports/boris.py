"""Export events as a BORIS project."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from kndar.datasets.classes import Classes
from kndar.datasets.labels.annotation_tools import EXPORT_METADATA_KEY
from kndar.outputs.exports.recordings import FPS, ExportedRecording, assign_class_titles

PLAYERS = ("1", "2", "3", "4", "5", "6", "7", "8")


def build_boris_files(recordings: Sequence[ExportedRecording], classes: Classes) -> dict[str, str]:
    """Return the text of one project, with an observation for each recording, by file name."""
    titles = assign_class_titles(classes, recordings)
    now = datetime.now().replace(microsecond=0)
    drivers = sorted({recording.result.recording.driver for recording in recordings})
    subjects = [{"key": "", "name": driver, "description": ""} for driver in drivers]
    behaviours = [_build_behaviour(class_id, title) for class_id, title in titles.items()]
    project = {
        "project_format_version": "7.0",
        "project_name": EXPORT_METADATA_KEY,
        "project_date": now.isoformat(),
        "project_description": "",
        "time_format": "hh:mm:ss",
        "behavioral_categories": [],
        "independent_variables": {},
        "coding_map": {},
        "converters": {},
        "subjects_conf": dict(enumerate(subjects)),
        "behaviors_conf": dict(enumerate(behaviours)),
        "observations": {
            str(recording.result.recording.video_id): _build_observation(recording, titles, now)
            for recording in recordings
        },
    }
    return {"events.boris": json.dumps(project, indent=1)}


def _build_behaviour(class_id: int, title: str) -> dict[str, Any]:
    return {
        "key": "",
        "category": "",
        "excluded": "",
        "coding map": "",
        "modifiers": {},
        "type": "State event",
        "code": title,
        "description": f"{EXPORT_METADATA_KEY} class {class_id}",
    }


def _build_observation(
    exported: ExportedRecording, titles: Mapping[int, str], now: datetime
) -> dict[str, Any]:
    recording = exported.result.recording
    media = exported.media
    media_by_player = {player: [uri] for player, uri in zip(PLAYERS, media, strict=False)}
    # An event is two rows, its start and its end. The columns: time, subject, code, modifier, comment.
    rows = [
        [t_s, recording.driver, titles[event.class_id], "", ""]
        for event in exported.events
        for t_s in event.span
    ]
    return {
        "type": "MEDIA" if media else "LIVE",
        "date": (recording.started_at or now).replace(tzinfo=None).isoformat(),
        "description": "",
        "file": {player: media_by_player.get(player, []) for player in PLAYERS},
        "media_info": {
            "length": dict.fromkeys(media, exported.result.duration_s),
            "fps": dict.fromkeys(media, FPS),
            "hasVideo": dict.fromkeys(media, True),
            "hasAudio": dict.fromkeys(media, False),
            "offset": dict.fromkeys(media_by_player, 0.0),
        },
        "time offset": 0.0,
        "independent_variables": {},
        "events": sorted(rows, key=lambda row: row[0]),
    }
