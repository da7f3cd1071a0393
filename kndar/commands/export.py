"""The export command."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from kndar.catalog.publications import Publications
from kndar.config import DEFAULT_SETTINGS, Settings
from kndar.core.errors import InputError
from kndar.core.limits import MAX_RENDERED_S
from kndar.core.names import normalize_name
from kndar.core.results import JobResult
from kndar.core.types import Span
from kndar.datasets.classes import Classes
from kndar.datasets.selection import ALL_RECORDINGS, Selection
from kndar.datasets.tables.delimited_text import format_csv
from kndar.outputs.exports.boris import build_boris_files
from kndar.outputs.exports.elan import build_elan_files
from kndar.outputs.exports.label_studio import build_label_studio_files
from kndar.outputs.exports.recordings import ExportedRecording
from kndar.outputs.result_files import compute_input_hash
from kndar.outputs.run_results import RecordingResult
from kndar.pipeline.context import Context
from kndar.pipeline.dataset_loading import open_dataset
from kndar.pipeline.diagnostics import Diagnostics
from kndar.pipeline.lifecycle import finalize_result, open_context
from kndar.pipeline.planning.run_mode import RunMode
from kndar.pipeline.predict import get_or_predict_results
from kndar.pipeline.publishing.clips import pad_span, render_clip
from kndar.pipeline.skipped_inputs import SkipCode, SkippedInput
from kndar.storage import artifacts, filesystem
from kndar.storage.cache_keys import compute_cache_key
from kndar.storage.file_patterns import format_export_name
from kndar.storage.filesystem import Location
from kndar.storage.layout import EXPORT_MARKER, Store

TOOL_FORMATS = {
    "elan": build_elan_files,
    "boris": build_boris_files,
    "label_studio": build_label_studio_files,
}
PLAYABLE_SUFFIXES = (".mp4", ".mov")
CLIP_HEIGHT_PX = 540
CLIP_COLUMNS = ("path", "class_id", "class_name", "start_s", "end_s", "review", "driver", "video_id", "event")
MAX_CLASS_NAME_LENGTH = 40


@dataclass(frozen=True)
class Export(JobResult):
    """The result of `export`: the URIs of the files, and of the directory that contains them."""

    files: list[str]
    folder: str

    def to_display_fields(self) -> dict[str, Any]:
        return {"folder": self.folder, "files": len(self.files)}


class _Clip(NamedTuple):
    result: RecordingResult
    span: Span
    path: str


class _ExportContents(NamedTuple):
    """All paths are relative to the export's directory."""

    clips: list[_Clip]
    texts: Mapping[str, str]
    """The content of each text file, by path."""


def export(
    dataset: Location,
    *,
    out: Location,
    format: str,
    selection: Selection = ALL_RECORDINGS,
    settings: Settings = DEFAULT_SETTINGS,
) -> Export:
    """Write the events as they were last published and reviewed: as `clips`, or for an annotation tool."""
    format_name = normalize_name(format)
    if format_name not in ("clips", *TOOL_FORMATS):
        raise InputError(f"--format cannot be {format!r}: choose from clips, elan, boris and label-studio")
    loaded = selection.apply_to(open_dataset(dataset, settings, out))
    with open_context(out, settings) as context:
        publications = Publications(context.store, loaded)
        published, diagnostics = get_or_predict_results(
            context, publications, loaded.recordings, RunMode.PREDICT
        )
        # The file of an unobserved recording would be imported as a trip with no events.
        results = [result for result in published.results if result.observed]
        directory = _create_directory(context.store, format_name, results, published.classes)
        if format_name == "clips":
            contents = _plan_event_clips(results, published.classes)
        else:
            contents = _plan_tool_files(format_name, results, published.classes, directory)
        errors = _write_missing_files(context, directory, contents)
        paths = (*contents.texts, *(clip.path for clip in contents.clips))
        files = [filesystem.join_uri(directory, path) for path in paths if path not in errors]
        diagnostics += Diagnostics(errors=list(errors.values()))
        return finalize_result(context, Export(files, directory), diagnostics)


def _create_directory(
    store: Store, format_name: str, results: Sequence[RecordingResult], classes: Classes
) -> str:
    """Return the export's directory. Its marker is written first, so that erasure finds a partial export."""
    inputs = [
        [result.recording.video_id, compute_input_hash(result.recording), result.reviewed_events]
        for result in results
    ]
    key = compute_cache_key(inputs, classes.names)[:12]
    directory = store.get_uri("exports", f"{format_name.replace('_', '-')}-{key}")
    marker = {
        "drivers": sorted({result.recording.driver for result in results}),
        "features": [result.features_key for result in results],
    }
    artifacts.write_json(filesystem.join_uri(directory, EXPORT_MARKER), marker)
    return directory


def _list_file_stems(results: Sequence[RecordingResult]) -> list[str]:
    """Return a stem for each of `results` that is unique even on a case-insensitive filesystem."""
    stems = [format_export_name(result.recording.video_id) for result in results]
    counts = Counter(stem.lower() for stem in stems)
    return [stem if counts[stem.lower()] == 1 else f"{stem}_{index}" for index, stem in enumerate(stems)]


def _plan_event_clips(results: Sequence[RecordingResult], classes: Classes) -> _ExportContents:
    clips = []
    rows = []
    for result, stem in zip(results, _list_file_stems(results), strict=True):
        for event in result.reviewed_events:
            if not event.is_counted:
                continue
            segment = event.segment
            class_name = classes.get_name(segment.class_id)
            class_directory = f"{segment.class_id}_{normalize_name(class_name)[:MAX_CLASS_NAME_LENGTH]}"
            span = pad_span(segment.span, result.duration_s)
            clip = _Clip(result, span, path=f"{class_directory}/{stem}_{event.event_id}.mp4")
            clips.append(clip)
            row = {
                "path": clip.path,
                "class_id": segment.class_id,
                "class_name": class_name,
                "start_s": round(segment.start_s - span.start_s, 3),
                "end_s": round(segment.end_s - span.start_s, 3),
                "review": event.review,
                "driver": result.recording.driver,
                "video_id": segment.video_id,
                "event": event.event_id,
            }
            rows.append(row)
    listing = "".join(f"{row['path']} {row['class_id']}\n" for row in rows)
    return _ExportContents(clips, {"clips.csv": format_csv(CLIP_COLUMNS, rows), "list.txt": listing})


def _plan_tool_files(
    format_name: str, results: Sequence[RecordingResult], classes: Classes, directory: str
) -> _ExportContents:
    """Link a recording's source videos if they are playable and have no offset, or else a rendered copy."""
    clips = []
    recordings = []
    for result, stem in zip(results, _list_file_stems(results), strict=True):
        videos = [source for source in result.recording.sources if source.is_video and source.version]
        if all(video.offset_s == 0 and video.uri.lower().endswith(PLAYABLE_SUFFIXES) for video in videos):
            media_uris = [video.uri for video in videos]
        else:
            clip = _Clip(result, Span(0, result.duration_s), path=f"{stem}.mp4")
            clips.append(clip)
            media_uris = [filesystem.join_uri(directory, clip.path)]
        recordings.append(ExportedRecording(result, stem, media_uris))
    return _ExportContents(clips, TOOL_FORMATS[format_name](recordings, classes))


def _write_missing_files(
    context: Context, directory: str, contents: _ExportContents
) -> dict[str, SkippedInput]:
    """Return the error of each clip that failed, by path. Existing files may have edits, so they are kept."""
    existing_paths = filesystem.list_files(directory)
    clips = [clip for clip in contents.clips if clip.path not in existing_paths]
    outcomes = context.cluster.try_map(
        partial(_write_clip, context.settings, directory), clips, "Writing clips"
    )
    for path, text in contents.texts.items():
        if path not in existing_paths:
            filesystem.write_bytes(filesystem.join_uri(directory, path), text.encode())
    return {
        clip.path: SkippedInput.from_recording(
            clip.result.recording, SkipCode.EXPORT_FAILED, f"{clip.path}: {error}"
        )
        for clip, error in zip(clips, outcomes, strict=True)
        if error
    }


def _write_clip(settings: Settings, directory: str, clip: _Clip) -> None:
    if clip.span.duration_s > MAX_RENDERED_S:
        raise InputError(f"over the limit of {MAX_RENDERED_S // 3600} hours for a rendered video")
    content = render_clip(clip.result, clip.span, settings, height_px=CLIP_HEIGHT_PX)
    filesystem.write_bytes(filesystem.join_uri(directory, clip.path), content)
