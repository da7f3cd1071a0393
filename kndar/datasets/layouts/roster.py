"""`roster.csv`, which assigns drivers to the trips of a video directory by vehicle and time."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from kndar.core.names import normalize_name
from kndar.datasets.dataset import DatasetWarning, Recording, normalize_driver_name
from kndar.datasets.dates import DATE_PATTERN, parse_datetime
from kndar.datasets.tables.delimited_text import Row, read_rows


class _RosterEntry(NamedTuple):
    """The period in which a driver has a vehicle. A bound that is None is open."""

    start_time: datetime | None
    end_time: datetime | None
    row: Row

    def contains_time(self, time: datetime | None) -> bool:
        """Return whether `time` is in the period. An unknown time is only in a period with no bounds."""
        if time is None:
            return self.start_time is None and self.end_time is None
        is_after_start = self.start_time is None or self.start_time <= time
        return is_after_start and (self.end_time is None or time < self.end_time)


def apply_roster(recordings: list[Recording], uri: str, warnings: list[DatasetWarning]) -> list[Recording]:
    """Set each recording's driver to the one who had its vehicle at its start, by the roster at `uri`."""
    vehicles = {_normalize_vehicle_name(recording.details["vehicle"]) for recording in recordings}
    entries_by_vehicle = defaultdict(list)
    for row in read_rows(uri, ("vehicle", "driver")):
        vehicle = _normalize_vehicle_name(row.parse_cell("vehicle", str))
        if vehicle not in vehicles and vehicle not in entries_by_vehicle:
            cause = f"no directory is named {row['vehicle']!r}"
            warnings.append(DatasetWarning(uri, row.line, cause, "its rows are skipped"))
        entries_by_vehicle[vehicle].append(
            _RosterEntry(_parse_bound(row, "from"), _parse_bound(row, "to"), row)
        )

    names_by_key: dict[str, str] = {}
    assigned_recordings = []
    for recording in recordings:
        entries = entries_by_vehicle[_normalize_vehicle_name(recording.details["vehicle"])]
        driver = recording.driver
        if name := _find_driver(recording, entries):
            driver = names_by_key.setdefault(normalize_driver_name(name), name)
        assigned_recordings.append(replace(recording, driver=driver))
    return assigned_recordings


def _find_driver(recording: Recording, entries: Iterable[_RosterEntry]) -> str | None:
    """Return the driver at the start of `recording`, or None. Raise an `InputError` if there are several."""
    start_time = recording.started_at
    rows_by_driver = {
        normalize_driver_name(entry.row.parse_cell("driver", str)): entry.row
        for entry in entries
        if entry.contains_time(start_time)
    }
    rows = list(rows_by_driver.values())
    if len(rows) > 1:
        raise rows[1].create_error(f"line {rows[0].line} gives the trip {recording.video_id} another driver")
    return rows[0]["driver"] if rows else None


def _normalize_vehicle_name(name: str) -> str:
    return normalize_name(unicodedata.normalize("NFKC", name)) or name


def _parse_bound(row: Row, column: str) -> datetime | None:
    """Return the time in `column`, on the camera's clock. A `to` that is only a date includes that day."""
    text = row[column]
    if not text:
        return None
    time = parse_datetime(text)
    if not time:
        raise row.create_error(
            f"{column} is {text!r}, but it must have the year first, as in 2027-01-31 08:00"
        )
    if column == "to" and DATE_PATTERN.fullmatch(text):
        time += timedelta(days=1)
    return time.replace(tzinfo=None)
