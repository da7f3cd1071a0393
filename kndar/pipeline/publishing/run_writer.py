"""Write the files of a run, and read back its summary."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa
from pydantic import TypeAdapter

from kndar.config import Role, Settings
from kndar.core.results import JobResult
from kndar.core.types import VideoId
from kndar.decoding.tracks import resolve_overlaps
from kndar.evaluation.records import RunMetrics
from kndar.outputs.report.page import render_page
from kndar.outputs.result_files import write_results
from kndar.outputs.run_results import RunResults
from kndar.outputs.tables.events import build_events_table
from kndar.outputs.tables.rates import build_rates_table
from kndar.outputs.tables.recordings import build_recordings_table
from kndar.outputs.tables.rows import encode_csv
from kndar.outputs.tables.submission import format_submission
from kndar.pipeline.results import RecordingEvents
from kndar.pipeline.skipped_inputs import SkippedInput
from kndar.storage import artifacts, filesystem
from kndar.storage.layout import RUN_MARKER

REPORT_FILE = "report.html"
_ERRORS_ADAPTER = TypeAdapter(list[SkippedInput])


@dataclass(frozen=True, kw_only=True)
class Prediction(JobResult):
    """A published run. `submission` and `report` are URIs."""

    model: str | None
    """The id of the primary model. It is None for cross-validation, which has one for each fold."""
    run: str
    dataset: str
    video_ids: str
    """Where the video ids came from."""
    event_count: int
    metrics: RunMetrics | None
    submission: str
    report: str
    events_uri: str
    recordings_uri: str
    rates_uri: str
    unlearned_classes: Sequence[str]
    """The classes that had no label in training, and that the model therefore cannot detect."""
    unobserved: Sequence[VideoId]
    """The recordings with no observed time."""
    notes: Sequence[str] = ()
    """Caveats about the model."""
    older_than: Sequence[str] = ()
    """The readers, feature groups and scorers whose version has changed since the model was trained."""

    @property
    def directory(self) -> str:
        return filesystem.get_parent_uri(self.report)

    @cached_property
    def events(self) -> pa.Table:
        return artifacts.read_table(self.events_uri)[0]

    @cached_property
    def recordings(self) -> pa.Table:
        return artifacts.read_table(self.recordings_uri)[0]

    @cached_property
    def rates(self) -> pa.Table:
        return artifacts.read_table(self.rates_uri)[0]


def is_published(directory: str) -> bool:
    """Return whether `directory` has a complete run."""
    return filesystem.get_file_info(filesystem.join_uri(directory, RUN_MARKER)) is not None


def write_run(
    directory: str, results: RunResults, events: Sequence[RecordingEvents], settings: Settings
) -> None:
    """Write `results` to `directory`. `RUN_MARKER` is written last, so it marks a complete run."""
    files = _write_output_files(directory, results)
    errors = [error for detected in events for error in detected.errors]
    summary = {
        "run": results.run,
        "dataset": results.dataset.uri,
        "video_ids": results.dataset.video_id_source,
        "event_count": sum(len(result.accepted_segments) for result in results.recordings),
        "metrics": results.metrics,
        "files": files,
        "models": results.model_ids,
        "notes": results.notes,
        "unlearned_classes": results.unlearned_classes,
        "unobserved": [result.recording.video_id for result in results.recordings if not result.observed],
        "skipped_inputs": _ERRORS_ADAPTER.dump_python(errors, mode="json"),
        "settings": settings.select_by_role(*(role for role in Role if role is not Role.LOCAL)),
        "features": [detected.extracted.features_key for detected in events],
    }
    artifacts.write_json(filesystem.join_uri(directory, RUN_MARKER), summary)


def read_run(directory: str) -> tuple[Prediction, list[SkippedInput]]:
    """Return the published run in `directory`, and the errors of its recordings."""
    get_uri = partial(filesystem.join_uri, directory)
    summary = artifacts.read_json(get_uri(RUN_MARKER))
    files = summary["files"]
    prediction = Prediction(
        model=next(iter(summary["models"]), None),
        run=summary["run"],
        dataset=summary["dataset"],
        video_ids=summary["video_ids"],
        event_count=summary["event_count"],
        metrics=summary["metrics"],
        submission=get_uri(files["submission"]),
        report=get_uri(files["report"]),
        events_uri=get_uri(files["events"]),
        recordings_uri=get_uri(files["recordings"]),
        rates_uri=get_uri(files["rates"]),
        unlearned_classes=summary["unlearned_classes"],
        unobserved=summary["unobserved"],
        notes=summary["notes"],
    )
    return prediction, _ERRORS_ADAPTER.validate_python(summary["skipped_inputs"])


def _write_output_files(directory: str, results: RunResults) -> dict[str, str]:
    """Write everything except `RUN_MARKER`, and return the names of the main files."""
    get_uri = partial(filesystem.join_uri, directory)
    # The challenge's format has no comments, so the file name says if the video ids were made up.
    submission_file = "submission-with-assigned-ids.txt" if results.dataset.ids_assigned else "submission.txt"
    files = {"submission": submission_file, "report": REPORT_FILE}
    primary_results = (result for result in results.recordings if not result.is_fallback)
    segments = (segment for result in primary_results for segment in resolve_overlaps(result.events))
    filesystem.write_bytes(get_uri(submission_file), format_submission(segments).encode())
    filesystem.write_bytes(get_uri(REPORT_FILE), render_page(results).encode())
    tables = {
        "events": build_events_table(results),
        "recordings": build_recordings_table(results),
        "rates": build_rates_table(results),
    }
    for name, table in tables.items():
        files[name] = f"{name}.parquet"
        artifacts.write_table(get_uri(files[name]), table)
        filesystem.write_bytes(get_uri(f"{name}.csv"), encode_csv(table))
    write_results(directory, results)
    if results.metrics:
        artifacts.write_json(get_uri("metrics.json"), results.metrics)
    return files
