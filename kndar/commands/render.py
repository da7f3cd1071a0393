"""The render command: one recording, or one of its events, as a video."""

from collections.abc import Sequence
from dataclasses import dataclass

from kndar.catalog.model_registry import ModelRegistry
from kndar.config import DEFAULT_SETTINGS, Settings
from kndar.core.errors import InputError
from kndar.core.limits import MAX_RENDERED_S
from kndar.core.results import JobResult
from kndar.core.types import Span, VideoId
from kndar.datasets.dataset import Dataset, Recording, parse_video_id
from kndar.datasets.reviews.events import ReviewedEvent
from kndar.features.selection import FeatureRequest
from kndar.outputs.rendering.overlay import build_panels, render_overlay
from kndar.outputs.result_files import compute_recording_key, read_results
from kndar.pipeline.dataset_loading import open_dataset
from kndar.pipeline.diagnostics import Diagnostics
from kndar.pipeline.extraction.extractor import extract_dataset
from kndar.pipeline.extraction.streams import read_poses, read_video_metadata
from kndar.pipeline.lifecycle import finalize_result, open_context
from kndar.pipeline.planning.baselines import BASELINE_DIRECTORY
from kndar.pipeline.planning.models import select_model
from kndar.pipeline.planning.run_mode import RunMode
from kndar.pipeline.predict import predict_dataset
from kndar.pipeline.publishing.clips import pad_span
from kndar.pipeline.records import ExtractedRecording
from kndar.storage import filesystem
from kndar.storage.cache_keys import compute_cache_key
from kndar.storage.filesystem import Location
from kndar.storage.layout import Store

SUGGESTED_ID_COUNT = 5


@dataclass(frozen=True)
class RenderResult(JobResult):
    """The result of `render`: the URI of the MP4 file."""

    video: str


def render(
    dataset: Location,
    *,
    out: Location,
    video_id: VideoId,
    event: int | None = None,
    skeleton_only: bool = False,
    model: str | None = None,
    settings: Settings = DEFAULT_SETTINGS,
) -> RenderResult:
    """Write a video with skeletons, predictions and labels. `event` counts from 1, as the report does."""
    loaded = open_dataset(dataset, settings, out)
    selected = loaded.select_recordings([_find_recording(loaded, video_id)])
    with open_context(out, settings) as context:
        if model or event or _has_model_in_use(context.store):
            outcome = predict_dataset(
                context, selected, select_model(context.store, loaded, model), RunMode.PREVIEW
            )
            extracted = outcome.recordings[0].extracted
            diagnostics = outcome.diagnostics
            published = read_results(outcome.prediction.directory, [extracted.recording])
            classes = published.classes
            reviewed_events = published.results[0].reviewed_events
            segments = published.results[0].accepted_segments
        else:
            [extracted] = extract_dataset(context, FeatureRequest(selected, settings))
            diagnostics = Diagnostics([extracted])
            classes = loaded.classes
            reviewed_events = []
            segments = None

        poses = read_poses(extracted.video_id, extracted.artifacts, settings)
        if not poses:
            causes = "".join(f"; {error.message}" for error in extracted.file_errors)
            raise InputError(f"recording {video_id} has no video or key points to draw{causes}")
        span = _select_span(extracted, reviewed_events, event)
        videos = {} if skeleton_only else read_video_metadata(extracted.artifacts)
        recording = extracted.recording
        key = compute_cache_key(compute_recording_key(recording), segments, span, classes.names, len(videos))
        uri = context.store.get_uri("renders", extracted.features_key, f"{key}.mp4")
        if not filesystem.get_file_info(uri):
            panels = build_panels(poses, videos)
            content = render_overlay(recording, panels, segments, extracted.summary.observed, classes, span)
            filesystem.write_bytes(uri, content)
        return finalize_result(context, RenderResult(uri), diagnostics)


def _find_recording(dataset: Dataset, video_id: VideoId) -> Recording:
    parsed_id = parse_video_id(str(video_id))
    for recording in dataset.recordings:
        if recording.video_id == parsed_id:
            return recording
    examples = ", ".join(str(recording.video_id) for recording in dataset.recordings[:SUGGESTED_ID_COUNT])
    raise InputError(f"{dataset.uri}: has no recording {video_id}; its first ids are {examples}")


def _has_model_in_use(store: Store) -> bool:
    """Return whether a trained model is current, or the zero-shot model has already run in `store`."""
    return bool(ModelRegistry(store).read_pointer().trained_id or store.list_files(BASELINE_DIRECTORY))


def _select_span(
    extracted: ExtractedRecording, events: Sequence[ReviewedEvent], event_number: int | None
) -> Span:
    video_id = extracted.video_id
    duration_s = extracted.summary.duration_s
    if event_number is None:
        if duration_s > MAX_RENDERED_S:
            raise InputError(
                f"recording {video_id} is over the limit of {MAX_RENDERED_S // 3600} hours; choose an --event"
            )
        return Span(0, duration_s)
    if not 1 <= event_number <= len(events):
        raise InputError(
            f"recording {video_id} has {len(events)} events, so there is no event {event_number}"
        )
    return pad_span(events[event_number - 1].segment.span, duration_s)
