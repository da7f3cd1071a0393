"""Write and read `results.parquet`, from which reviews, exports and later runs load a run's results."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
from pydantic import TypeAdapter

from kndar.core.types import VideoId
from kndar.datasets.classes import Classes
from kndar.datasets.dataset import Recording
from kndar.outputs.run_results import RecordingResult, RunResults
from kndar.storage import artifacts, filesystem
from kndar.storage.cache_keys import compute_cache_key

RESULTS_FILE = "results.parquet"
DECISIONS_HASH_COLUMN = "verdicts"
SCHEMA = pa.schema(dict.fromkeys(("video_id", "driver", DECISIONS_HASH_COLUMN, "result"), pa.string()))
RESULT_ADAPTER = TypeAdapter(RecordingResult)
CLASSES_ADAPTER = TypeAdapter(Classes)


class PublishedResults(NamedTuple):
    """The published results of some recordings, with their current labels and review decisions."""

    results: Sequence[RecordingResult] = ()
    classes: Classes = Classes({})
    outdated_ids: Collection[VideoId] = ()
    """The recordings whose review decisions have changed since they were published."""


NO_RESULTS = PublishedResults()


def compute_input_hash(recording: Recording) -> str:
    """Return a hash of the driver and the files of `recording`."""
    return compute_cache_key(recording.driver, [source.fingerprint for source in recording.sources])


def compute_recording_key(recording: Recording) -> str:
    """Return a hash of the files, labels, manifest columns and review decisions of `recording`."""
    return compute_cache_key(
        recording.video_id,
        compute_input_hash(recording),
        recording.labels,
        recording.covered_spans,
        recording.single_track_coverage,
        recording.review_decisions,
        list(recording.details.items()),  # their order is the order of the output columns
    )


def write_results(run_directory: str, results: RunResults) -> None:
    """Store each result without its recording, which `read_results` takes from the current dataset."""
    rows = []
    for result in results.recordings:
        recording = result.recording
        stripped = replace(
            result, recording=Recording(recording.video_id, "", ()), visible_fractions={}, framings={}
        )
        rows.append(
            {
                "video_id": str(recording.video_id),
                "driver": recording.driver,
                DECISIONS_HASH_COLUMN: compute_cache_key(recording.review_decisions),
                "result": RESULT_ADAPTER.dump_json(stripped).decode(),
            }
        )
    metadata = {"classes": CLASSES_ADAPTER.dump_python(results.classes, mode="json")}
    artifacts.write_table(
        filesystem.join_uri(run_directory, RESULTS_FILE), pa.Table.from_pylist(rows, SCHEMA), metadata
    )


def read_results(run_directory: str, recordings: Sequence[Recording]) -> PublishedResults:
    """Return the results of those `recordings` that the run still holds."""
    uri = filesystem.join_uri(run_directory, RESULTS_FILE)
    if not filesystem.get_file_info(uri):
        return NO_RESULTS
    table, metadata = artifacts.read_table(uri)
    rows = {row["video_id"]: row for row in table.to_pylist()}
    results = []
    outdated_ids = set()
    for recording in recordings:
        if row := rows.get(str(recording.video_id)):
            results.append(replace(RESULT_ADAPTER.validate_json(row["result"]), recording=recording))
            if row[DECISIONS_HASH_COLUMN] != compute_cache_key(recording.review_decisions):
                outdated_ids.add(recording.video_id)
    return PublishedResults(results, CLASSES_ADAPTER.validate_python(metadata["classes"]), outdated_ids)
