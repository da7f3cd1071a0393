"""Detect the repetitions of taught gestures in extracted recordings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kndar.companions.gestures.library import GestureLibrary
from kndar.companions.gestures.metrics import GestureRunMetrics, compute_repetition_metrics
from kndar.companions.gestures.settings import GestureSettings
from kndar.companions.gestures.spotter import Spotter
from kndar.config import Settings
from kndar.core.types import Event, Segment
from kndar.datasets.dataset import Dataset
from kndar.outputs.report.explanations import build_sketch
from kndar.outputs.run_results import Explanation, RecordingResult, RunResults
from kndar.pipeline.extraction.streams import read_poses
from kndar.pipeline.publishing.metrics import compute_run_metrics
from kndar.pipeline.records import ExtractedRecording
from kndar.pipeline.results import build_empty_result
from kndar.storage.cache_keys import compute_cache_key

# Increment it when the same library and settings would give other events.
DETECTOR_VERSION = 2


@dataclass(frozen=True)
class GestureDetector:
    """Implements the pipeline's `DirectDetector`."""

    library: GestureLibrary
    settings: Settings

    @property
    def cache_key(self) -> str:
        """A hash of everything but the recording that determines the events."""
        gesture_settings = self.settings.get_section(GestureSettings)
        return compute_cache_key(DETECTOR_VERSION, self.library.id, gesture_settings.model_dump())

    def detect_events(self, extracted: ExtractedRecording) -> RecordingResult:
        """Return one event for each repetition in `extracted`, clipped to start at 0 s or later."""
        gestures = self.library.gestures
        poses = read_poses(extracted.video_id, extracted.artifacts, self.settings)
        events = []
        for series in poses.values():
            spotter = Spotter(gestures, strictness=self.settings.get_section(GestureSettings).strictness)
            xy = series.values[..., :2]
            repetitions = spotter.push_frames(series.times_s, xy) + spotter.finish()
            for repetition in sorted(repetitions, key=lambda repetition: repetition.start_s):
                if repetition.end_s > 0:
                    start_s = max(repetition.start_s, 0)
                    segment = Segment(extracted.video_id, repetition.class_id, start_s, repetition.end_s)
                    events.append(Event(segment, repetition.confidence))
        training_drivers = {driver for gesture in gestures for driver in gesture.drivers}
        return replace(
            build_empty_result(extracted, self.library.id, training_drivers),
            events=events,
            explanations=[Explanation(build_sketch(event.segment, poses), reasons=[]) for event in events],
        )

    def assemble_run(self, run_id: str, dataset: Dataset, results: Sequence[RecordingResult]) -> RunResults:
        """Combine `results` into a run, with repetition metrics if the dataset has labels."""
        metrics = compute_run_metrics(results, dataset.classes)
        if metrics:
            metrics = GestureRunMetrics(**metrics, **compute_repetition_metrics(results))
        return RunResults(
            run=run_id,
            dataset=dataset,
            classes=dataset.classes,
            model_ids=[self.library.id],
            recordings=results,
            metrics=metrics,
        )
