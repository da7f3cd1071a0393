"""Delete the exports that contain a driver's data."""

import re
from collections.abc import Iterable

from kndar.core.types import VideoId
from kndar.erasure.plan import ErasurePlan
from kndar.storage import artifacts, filesystem
from kndar.storage.file_patterns import format_export_name
from kndar.storage.layout import EXPORT_MARKER


def delete_exports(plan: ErasurePlan, erased_keys: set[str], all_video_ids: Iterable[VideoId]) -> None:
    """Plan the deletion of the files that kndar exported, and report those that users have added."""
    recording_names = set(map(format_export_name, all_video_ids))
    for marker_uri in plan.list_files("exports", f"/{EXPORT_MARKER}"):
        if not artifacts.has_format_marker(marker_uri):
            continue
        marker = artifacts.read_json(marker_uri)
        lists_driver = plan.subject.matches_any_name(marker["drivers"])
        if not lists_driver and erased_keys.isdisjoint(marker["features"]):
            continue
        directory = filesystem.get_parent_uri(marker_uri)
        exported_uris = [uri for uri in plan.list_files(directory) if _is_exported(uri, recording_names)]
        plan.delete_files(sorted(exported_uris, key=lambda uri: uri == marker_uri))
        plan.unerased_messages += [
            f"{uri}: kndar did not write this file of an erased export; delete it if it holds the driver"
            for uri in filesystem.list_file_uris(directory)
            if uri not in plan.changes and not filesystem.get_basename(uri).startswith(".")
        ]


def _is_exported(uri: str, recording_names: set[str]) -> bool:
    """Return whether an export's file has a fixed name, or one of `recording_names` plus any counters."""
    stem, _, extension = filesystem.get_basename(uri).rpartition(".")
    if extension not in ("eaf", "mp4"):
        return True
    return any(re.fullmatch(rf"{name}(_\d+)*", stem) for name in recording_names if stem.startswith(name))
