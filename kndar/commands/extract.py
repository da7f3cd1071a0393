"""The extract command. It imports no training code, so that it starts quickly."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kndar.config import DEFAULT_SETTINGS, Settings
from kndar.core.results import JobResult
from kndar.features.selection import FeatureRequest
from kndar.pipeline.dataset_loading import open_dataset
from kndar.pipeline.diagnostics import Diagnostics
from kndar.pipeline.extraction.extractor import extract_dataset
from kndar.pipeline.lifecycle import finalize_result, open_context
from kndar.pipeline.records import FileStatus
from kndar.storage.filesystem import Location


@dataclass(frozen=True)
class Extraction(JobResult):
    """The result of `extract`: the status and tables of each input file."""

    streams: Sequence[FileStatus]

    def to_display_fields(self) -> dict[str, Any]:
        counts = Counter(file.status for file in self.streams)
        return self.as_json() | {
            "streams": ", ".join(f"{count} {status}" for status, count in counts.items())
        }


def extract(dataset: Location, *, out: Location, settings: Settings = DEFAULT_SETTINGS) -> Extraction:
    """Track the driver, and store key points and features. `read_table` opens any of the tables."""
    loaded = open_dataset(dataset, settings, out)
    with open_context(out, settings) as context:
        recordings = extract_dataset(context, FeatureRequest(loaded, settings))
        result = Extraction([file for extracted in recordings for file in extracted.files])
        return finalize_result(context, result, Diagnostics(recordings))
