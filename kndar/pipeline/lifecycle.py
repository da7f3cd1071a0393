"""Open a command's context, and complete its result with the diagnostics of its stages."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib.metadata import version

from kndar.config import Settings
from kndar.core.errors import KndarError, StorageError
from kndar.core.results import JobResult
from kndar.core.spans import sum_durations_s
from kndar.execution.cluster import Cluster
from kndar.migration.upgrade import open_store
from kndar.pipeline.context import Context
from kndar.pipeline.diagnostics import NO_DIAGNOSTICS, Diagnostics, settings_log
from kndar.storage import artifacts
from kndar.storage.filesystem import Location

REPORTED_PACKAGES = ("kndar", "ray", "xgboost", "av", "ai-edge-litert", "numpy", "pyarrow")


@contextmanager
def open_context(store_location: Location, settings: Settings) -> Iterator[Context]:
    """Open the store and the cluster for one command. If it fails, its summary records the error."""
    with Cluster(settings.cluster) as cluster, _deduplicate_messages(settings_log):
        context = Context(open_store(store_location), cluster, settings, started_at=datetime.now(UTC))
        try:
            yield context
        except StorageError:
            raise
        except KndarError as error:
            diagnostics = error.diagnostics if isinstance(error.diagnostics, Diagnostics) else NO_DIAGNOSTICS
            finalize_result(context, JobResult(error=str(error)), diagnostics)
            raise


def finalize_result[R: JobResult](
    context: Context, result: R, diagnostics: Diagnostics = NO_DIAGNOSTICS
) -> R:
    """Return `result` with its `extracted`, `set_aside`, `error` and `summary` fields filled in.

    This is the one place where typed errors become the messages that users see. A summary is written only
    if the command ran a task.
    """
    result = replace(
        result,
        extracted=diagnostics.count_extracted_files(),
        set_aside=list(dict.fromkeys(skipped.message for skipped in diagnostics.list_skipped_inputs())),
        error=result.error or context.cluster.internal_error,
    )
    if not context.cluster.stage_s:
        return result
    return replace(result, summary=_write_summary(context, result, diagnostics))


def _write_summary(context: Context, result: JobResult, diagnostics: Diagnostics) -> str:
    recordings = {extracted.features_key: extracted for extracted in diagnostics.recordings}.values()
    result_fields = result.as_json()
    for name in ("streams", "set_aside"):  # one is as large as the dataset, and the other is stored typed
        result_fields.pop(name, None)
    summary = {
        "started_at": context.started_at.isoformat(timespec="seconds"),
        "wall_s": (datetime.now(UTC) - context.started_at).total_seconds(),
        "stage_s": context.cluster.stage_s,
        "recordings": Counter(extracted.status for extracted in recordings),
        "hours": sum(extracted.summary.duration_s for extracted in recordings) / 3600,
        "observed_hours": sum(sum_durations_s(extracted.summary.observed) for extracted in recordings) / 3600,
        "result": result_fields,
        "skipped_inputs": [asdict(skipped) for skipped in diagnostics.list_skipped_inputs()],
        "versions": {name: version(name) for name in REPORTED_PACKAGES},
    }
    uri = context.store.get_uri("summaries", f"{context.started_at:%Y%m%dT%H%M%S.%fZ}.json")
    artifacts.write_json(uri, summary)
    return uri


@contextmanager
def _deduplicate_messages(logger: logging.Logger) -> Iterator[None]:
    messages = set()

    def is_first_occurrence(record: logging.LogRecord) -> bool:
        is_first = record.getMessage() not in messages
        messages.add(record.getMessage())
        return is_first

    logger.addFilter(is_first_occurrence)
    try:
        yield
    finally:
        logger.removeFilter(is_first_occurrence)
