"""The rates table: events per observed hour, for each driver, week and class."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa
from scipy.special import gammaincinv

from kndar.core.spans import sum_durations_s
from kndar.datasets.dataset import Recording
from kndar.outputs.run_results import RecordingResult, RunResults

SECONDS_PER_HOUR = 3600
LOW_QUANTILE = 0.025
HIGH_QUANTILE = 0.975
SCHEMA = pa.schema(
    {
        "driver": pa.string(),
        "week": pa.string(),
        "class_name": pa.string(),
        "events": pa.int64(),
        "seconds": pa.float64(),
        "observed_hours": pa.float64(),
        "per_hour": pa.float64(),
        "per_hour_low": pa.float64(),
        "per_hour_high": pa.float64(),
        "share": pa.float64(),
    }
)


@dataclass
class _RateTotals:
    event_count: int = 0
    event_s: float = 0
    observed_s: float = 0


def format_iso_week(recording: Recording) -> str | None:
    """Return the week in which `recording` started, such as `2027-W01`, or None if that is unknown."""
    started_at = recording.started_at
    return started_at.strftime("%G-W%V") if started_at else None


def compute_observed_s_by_class(result: RecordingResult, class_ids: Collection[int]) -> dict[int, float]:
    """Return the observed time of each of `class_ids` that the model can detect or that a reviewer added."""
    detectable_ids = {
        *(result.tracks or class_ids),
        *(segment.class_id for segment in result.accepted_segments),
    }
    observed_s = {}
    for class_id in class_ids:
        if class_id in detectable_ids:
            track = result.tracks.get(class_id, "")
            observed_s[class_id] = sum_durations_s(result.observed_by_track.get(track, result.observed))
    return observed_s


def build_rates_table(results: RunResults) -> pa.Table:
    """Return the rates of the run's recordings and the earlier ones. Each counts in the week of its start."""
    totals = defaultdict[tuple[str, str | None, int], _RateTotals](_RateTotals)
    for result in (*results.recordings, *results.earlier_results):
        week = format_iso_week(result.recording)
        segments = result.accepted_segments
        for class_id, observed_s in compute_observed_s_by_class(result, results.classes.names).items():
            spans = [segment.span for segment in segments if segment.class_id == class_id]
            total = totals[result.recording.driver, week, class_id]
            total.event_count += len(spans)
            total.event_s += sum_durations_s(spans)
            total.observed_s += observed_s
    rows = [
        {
            "driver": driver,
            "week": week,
            "class_name": results.classes.names[class_id],
            **_compute_rates(total),
        }
        for (driver, week, class_id), total in totals.items()
    ]
    return pa.Table.from_pylist(rows, SCHEMA)


def _compute_rates(total: _RateTotals) -> dict[str, float]:
    """Return the numeric columns, with an exact 95% Poisson interval. Without observed time, no rates."""
    count = total.event_count
    hours = total.observed_s / SECONDS_PER_HOUR
    columns = {"events": count, "seconds": round(total.event_s, 3), "observed_hours": hours}
    if not hours:
        return columns
    return columns | {
        "per_hour": count / hours,
        "per_hour_low": gammaincinv(count, LOW_QUANTILE) / hours if count else 0,
        "per_hour_high": gammaincinv(count + 1, HIGH_QUANTILE) / hours,
        "share": total.event_s / total.observed_s,
    }
