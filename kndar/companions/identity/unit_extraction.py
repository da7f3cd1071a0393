"""Extraction of a dataset's streams, and their segmentation into units by driver."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from kndar.companions.identity.channels import Channels, ChannelSummary, extract_channels
from kndar.companions.identity.gallery import MIN_ENROLMENT_UNITS
from kndar.companions.identity.units import UnitLayout, Units
from kndar.config import DEFAULT_SETTINGS
from kndar.core.errors import InputError, KndarError
from kndar.datasets.dataset import Dataset, Recording
from kndar.features.selection import FeatureRequest
from kndar.pipeline.context import Context
from kndar.pipeline.diagnostics import Diagnostics
from kndar.pipeline.extraction.extractor import extract_dataset
from kndar.pipeline.extraction.streams import read_streams
from kndar.pipeline.records import ExtractedRecording
from kndar.pipeline.skipped_inputs import SkipCode, SkippedInput

MAX_UNITS_PER_RECORDING = 500


def extract_streams(context: Context, dataset: Dataset) -> list[ExtractedRecording]:
    """Extract the video, key point and sensor sources of `dataset`. Raise `InputError` if it has none."""
    dataset = dataset.filter_sources(lambda source: source.kind in ("video", "keypoints", "sensors"))
    if not dataset.sources:
        raise InputError(f"{dataset.uri}: has no video, key points or sensors")
    return extract_dataset(context, FeatureRequest(dataset, context.settings))


def filter_readable(recordings: Sequence[ExtractedRecording]) -> list[ExtractedRecording]:
    """Return the recordings whose extraction did not fail."""
    return [extracted for extracted in recordings if extracted.status != "failed"]


def _read_channels(extracted: ExtractedRecording) -> Channels:
    streams, _ = read_streams(extracted.video_id, extracted.artifacts, DEFAULT_SETTINGS)
    return extract_channels({data.stream: series for data in streams for series in data.series.values()})


def summarize_channels(extracted: ExtractedRecording) -> ChannelSummary:
    """Read the streams of `extracted`, and return the summary from which a layout is chosen."""
    return ChannelSummary.from_channels(_read_channels(extracted))


def extract_units(layout: UnitLayout, max_unit_count: int | None, extracted: ExtractedRecording) -> Units:
    """Return the units of `extracted`, subsampled to about `max_unit_count`. Raise if it has none."""
    units = layout.segment_channels(_read_channels(extracted))
    if not len(units.values):
        unit_description = "step" if layout.pressure_modality else "window in which the person is visible"
        raise InputError(f"has no complete {unit_description}")
    return units.subsample_windows(max_unit_count) if max_unit_count else units


def map_recordings[T](
    context: Context,
    task: Callable[[ExtractedRecording], T],
    recordings: Sequence[ExtractedRecording],
    title: str,
) -> tuple[list[tuple[Recording, T]], Diagnostics]:
    """Run `task` on each readable recording, and skip those for which it fails. Raise if none is left."""
    readable_recordings = filter_readable(recordings)
    outcomes = context.cluster.try_map(task, readable_recordings, title)
    results = []
    errors = []
    for extracted, outcome in zip(readable_recordings, outcomes, strict=True):
        if isinstance(outcome, KndarError):
            message = f"recording {extracted.video_id}: {outcome}"
            errors.append(
                SkippedInput.from_recording(extracted.recording, SkipCode.INSUFFICIENT_DATA, message)
            )
        else:
            results.append((extracted.recording, outcome))
    diagnostics = Diagnostics(recordings, errors)
    if not results:
        raise InputError(f"no recording can be used ({diagnostics.list_skipped_inputs()[0].message})")
    return results, diagnostics


def extract_units_by_driver(
    context: Context, recordings: Sequence[ExtractedRecording], layout: UnitLayout
) -> tuple[dict[str, list[Units]], Diagnostics]:
    """Return the units of each driver who has at least `MIN_ENROLMENT_UNITS`. Raise if no driver has."""
    task = partial(extract_units, layout, MAX_UNITS_PER_RECORDING)
    results, diagnostics = map_recordings(context, task, recordings, "Segmenting recordings")
    units_by_driver = defaultdict(list)
    for recording, units in results:
        units_by_driver[recording.driver].append(units)
    usable_units = {}
    errors = []
    for driver, recording_units in units_by_driver.items():
        if sum(len(units.values) for units in recording_units) >= MIN_ENROLMENT_UNITS:
            usable_units[driver] = recording_units
        else:
            message = (
                f"driver {driver}: has under {MIN_ENROLMENT_UNITS} steps or windows; about 10 are needed"
            )
            errors.append(SkippedInput(code=SkipCode.INSUFFICIENT_DATA, message=message, driver=driver))
    if not usable_units:
        raise InputError(errors[-1].message)
    return usable_units, diagnostics + Diagnostics(errors=errors)
