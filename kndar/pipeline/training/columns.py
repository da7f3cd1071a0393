"""Select the feature columns of each scorer."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence

from kndar.config import Settings
from kndar.core.concurrency import map_concurrently
from kndar.core.types import POSE, Stream
from kndar.features.columns import Column, parse_column_metadata
from kndar.pipeline.records import ExtractedRecording
from kndar.storage import artifacts

log = logging.getLogger(__name__)

Columns = tuple[Column, ...]


def select_scorer_columns(recordings: Sequence[ExtractedRecording], settings: Settings) -> dict[str, Columns]:
    """Return the columns of each scorer, by its title.

    Each stream has its own scorer, so that a missing camera removes only one vote. The `original` recipe
    joins all cameras in one.
    """
    schema_counts: dict[Stream, Counter[Columns]] = defaultdict(Counter)
    for columns in map_concurrently(_read_columns, recordings):
        for stream in {column.stream for column in columns}:
            schema_counts[stream][tuple(column for column in columns if column.stream == stream)] += 1
    visible_streams = {stream for extracted in recordings for stream in extracted.summary.visible_streams}
    columns_by_title: dict[str, Columns] = defaultdict(tuple)
    for stream in sorted(schema_counts, key=str):
        if stream not in visible_streams:
            log.warning("%s saw nothing in any labelled recording, so it cannot help the model", stream)
        is_joined = settings.train.recipe == "original" and stream.kind == POSE
        columns_by_title[POSE if is_joined else str(stream)] += _select_schema(schema_counts[stream])
    return dict(columns_by_title)


def _read_columns(extracted: ExtractedRecording) -> Sequence[Column]:
    return parse_column_metadata(artifacts.read_schema(extracted.features_uri))


def _select_schema(recording_counts: Counter[Columns]) -> Columns:
    """Return the schema that maximizes its column count times the number of recordings that have it all."""

    def count_values(columns: Columns) -> int:
        counts = (count for schema, count in recording_counts.items() if set(columns) <= set(schema))
        return len(columns) * sum(counts)

    selected = max(recording_counts, key=count_values)
    dropped = {column for schema in recording_counts for column in schema} - set(selected)
    if dropped:
        log.warning("%s is in too few labelled recordings, so the model does without it", min(dropped))
    return selected
