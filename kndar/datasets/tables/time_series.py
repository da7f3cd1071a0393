"""Read numeric time series from Parquet or CSV files: key points, scores and sensors."""

import io
import re
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from kndar.core import limits
from kndar.core.arrays import Floats
from kndar.core.errors import InputError
from kndar.core.names import normalize_name
from kndar.datasets.tables.delimited_text import (
    Row,
    detect_dialect,
    find_header,
    parse_number,
    parse_offset_s,
    read_text,
)
from kndar.storage import artifacts

# A larger backward step of the time column may be a clock reset.
MAX_JITTER_S = 0.5
# With fewer rows than this for each backward step, the rows are shuffled and the clock was not reset.
MIN_ROWS_PER_RESET = 8
# The number of earlier sections with which each section is compared, which bounds the cost.
MAX_COMPARED_SECTIONS = 50
# The unit of `t_s` is checked only if it has more distinct values, and a longer range, than these.
UNIT_CHECK_MIN_ROWS = 20
UNIT_CHECK_MIN_DURATION_S = 1800
MISSING_VALUES = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")


class TimeSeriesTable(NamedTuple):
    """Numeric columns by name, with one time for each row."""

    times_s: Floats
    """In ascending order."""
    columns: dict[str, Floats]
    metadata: dict[str, Any]
    """Empty unless kndar wrote the file."""


class TableLimits(NamedTuple):
    """The size and sampling limits of one kind of table."""

    max_rows: int
    max_values: int
    max_step_s: float
    """A longer median time step means that the time column is not in seconds."""
    allows_duplicate_times: bool = False


KEYPOINT_LIMITS = TableLimits(limits.MAX_KEYPOINT_ROWS, limits.MAX_KEYPOINT_VALUES, max_step_s=2.5)
SCORE_LIMITS = TableLimits(limits.MAX_SENSOR_VALUES, limits.MAX_SENSOR_VALUES, max_step_s=15)
SENSOR_LIMITS = TableLimits(
    limits.MAX_SENSOR_VALUES // 4, limits.MAX_SENSOR_VALUES, max_step_s=1.5, allows_duplicate_times=True
)
TIME_COLUMN_UNITS_S = {"t_s": 1, "t_ms": 1e-3, "seconds": 1}
"""The unit of each time column, in order of precedence. Only that of `t_s` is checked for plausibility."""


def read_time_table(
    uri: str, rename_column: Callable[[str], str | None], table_limits: TableLimits
) -> TimeSeriesTable:
    """Read the time column, and each column for which `rename_column` returns a name. Empty cells are NaN."""
    select_columns = partial(_select_columns, uri, rename_column, table_limits)
    metadata: dict[str, Any] = {}
    if uri.lower().endswith((".csv", ".tsv", ".txt")):
        table, first_line = _read_csv(uri, select_columns)
    else:
        table, metadata = artifacts.read_table(
            uri, lambda column_names, row_count: list(select_columns(column_names, row_count).values())
        )
        first_line = 1
    file_columns = select_columns(table.column_names, 0)
    raw_columns = {name: table[file_column] for name, file_column in file_columns.items()}
    del table  # so that each column is freed once it is converted
    time_column, *value_columns = raw_columns
    raw_times = _parse_column(uri, time_column, raw_columns.pop(time_column), first_line, parse_offset_s)
    times_s = raw_times.astype(np.float64) * TIME_COLUMN_UNITS_S[time_column]
    del raw_times
    columns = {
        name: _parse_column(uri, name, raw_columns.pop(name), first_line, parse_number)
        for name in value_columns
    }

    series = TimeSeriesTable(times_s, columns, metadata)
    _check_missing_times(uri, series, first_line)
    if not metadata:
        _check_clock(uri, times_s, first_line, table_limits.max_step_s if time_column == "t_s" else np.inf)
    return _sort_rows(uri, series, first_line, table_limits.allows_duplicate_times)


def _select_columns(
    uri: str,
    rename_column: Callable[[str], str | None],
    table_limits: TableLimits,
    column_names: Sequence[str],
    row_count: int,
) -> dict[str, str]:
    """Return the file's column names by their new names, with the time column first.

    Raise an `InputError` if `row_count` rows of these columns exceed `table_limits`.
    """
    file_columns = {normalize_name(name): name for name in column_names}
    time_column = next((name for name in TIME_COLUMN_UNITS_S if name in file_columns), None)
    if not time_column:
        raise InputError(f"{uri}: has no t_s column, for the time in seconds")
    selected = {time_column: file_columns[time_column]}
    for name, file_column in file_columns.items():
        if not name or name in TIME_COLUMN_UNITS_S:
            continue
        new_name = rename_column(name)
        # A column with the canonical name takes precedence over an alias.
        if new_name and (name == new_name or new_name not in selected):
            selected[new_name] = file_column
    if row_count > table_limits.max_rows or row_count * len(selected) > table_limits.max_values:
        max_rows = min(table_limits.max_rows, table_limits.max_values // len(selected))
        raise InputError(f"{uri}: its {row_count:,} rows are over the limit of {max_rows:,} for such a table")
    return selected


def _check_missing_times(uri: str, series: TimeSeriesTable, first_line: int) -> None:
    """Raise an `InputError` for the first row that has a value but no time."""
    untimed_rows = np.flatnonzero(np.isnan(series.times_s))
    has_value = np.zeros(len(untimed_rows), bool)
    for values in series.columns.values():
        has_value |= np.isfinite(values[untimed_rows])
    if has_value.any():
        raise Row(uri, first_line + untimed_rows[has_value][0], {}).create_error("t_s is empty")


def _sort_rows(
    uri: str, series: TimeSeriesTable, first_line: int, allows_duplicate_times: bool
) -> TimeSeriesTable:
    """Sort by time, and drop empty rows. Unless `allows_duplicate_times`, also drop duplicate rows."""
    times_s, columns, metadata = series
    timed_count = np.count_nonzero(~np.isnan(times_s))
    if np.all(np.diff(times_s) > 0) and timed_count == len(times_s):
        return series
    order = np.argsort(times_s, kind="stable")[:timed_count]  # NaN sorts last
    if not allows_duplicate_times:
        duplicate_indices = np.flatnonzero(np.diff(times_s[order]) == 0)
        earlier_rows = order[duplicate_indices]
        later_rows = order[duplicate_indices + 1]
        for values in columns.values():
            conflicting_rows = later_rows[abs(values[earlier_rows] - values[later_rows]) > 0]
            if conflicting_rows.size:
                row_index = conflicting_rows[0]
                raise Row(uri, first_line + row_index, {}).create_error(
                    f"the time {times_s[row_index]:g} s is repeated with other values; "
                    "a table must contain only one person"
                )
        order = np.delete(order, duplicate_indices)
    return TimeSeriesTable(
        times_s[order], {name: values[order] for name, values in columns.items()}, metadata
    )


def _check_clock(uri: str, times_s: Floats, first_line: int, max_step_s: float) -> None:
    """Raise an `InputError` if the clock resets or does not count seconds. Unsorted rows are valid."""
    row_indices = np.flatnonzero(~np.isnan(times_s))
    times_s = times_s[row_indices]
    out_of_range_indices = np.flatnonzero(np.abs(times_s) > limits.MAX_DURATION_S)
    if out_of_range_indices.size:
        index = out_of_range_indices[0]
        raise Row(uri, first_line + row_indices[index], {}).create_error(
            f"t_s is {times_s[index]:g}; it counts seconds from the start, up to {limits.MAX_HOURS} hours. "
            "Name it t_ms if it is in milliseconds"
        )
    distinct_times_s = np.unique(times_s)
    if len(distinct_times_s) > UNIT_CHECK_MIN_ROWS and np.ptp(times_s) > UNIT_CHECK_MIN_DURATION_S:
        median_step_s = np.median(np.diff(distinct_times_s))
        if median_step_s > max_step_s:
            raise InputError(
                f"{uri}: t_s increases by {median_step_s:g} per row; "
                "name it t_ms if it is in milliseconds, or seconds if the unit is correct"
            )
    reset_index = _find_clock_reset(times_s)
    if reset_index is not None:
        raise Row(uri, first_line + row_indices[reset_index], {}).create_error(
            f"the clock goes back from {times_s[reset_index - 1]:g} to {times_s[reset_index]:g} s; "
            "split the file there, and give each part its offset_s"
        )


def _find_clock_reset(times_s: Floats) -> int | None:
    """Return the index of the first backward step that starts a section which overlaps an earlier one."""
    step_indices = np.flatnonzero(np.diff(times_s) < -MAX_JITTER_S) + 1
    if not 0 < MIN_ROWS_PER_RESET * len(step_indices) < len(times_s):
        return None
    first_section, *later_sections = np.split(times_s, step_indices)
    earlier_sections = deque([first_section], maxlen=MAX_COMPARED_SECTIONS)
    for start_index, section in zip(step_indices, later_sections, strict=True):
        for earlier in earlier_sections:
            overlap_s = min(earlier.max(), section.max()) - max(earlier.min(), section.min())
            if overlap_s > MAX_JITTER_S:
                return int(start_index)
        earlier_sections.append(section)
    return None


def _read_csv(uri: str, check_shape: Callable[[Sequence[str], int], object]) -> tuple[pa.Table, int]:
    """Return the table and the line number of its first row.

    `check_shape` receives the column names and the row count before the rows are parsed.
    """
    text = read_text(uri)
    separator, header_line, column_names = find_header(uri, text, [_detect_time_column(uri, text)])
    check_shape(column_names, max(text.count("\n"), text.count("\r")) - header_line)
    lines = io.StringIO(text, newline=None).readlines()[header_line:]
    # Blank lines become empty rows, so that a row's index determines its line number.
    empty_row = separator * (len(column_names) - 1) + "\n"
    body = "".join(line if line.strip() else empty_row for line in lines) or empty_row
    has_decimal_commas = separator != "," and re.search(r"\d,\d", body) and "." not in body
    invalid_rows: list[pyarrow.csv.InvalidRow] = []

    def collect_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        invalid_rows.append(row)
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(body.encode()),
        pyarrow.csv.ReadOptions(column_names=column_names, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=separator, invalid_row_handler=collect_invalid_row),
        pyarrow.csv.ConvertOptions(decimal_point="," if has_decimal_commas else "."),
    )
    if invalid_rows:
        row = invalid_rows[0]
        raise Row(uri, header_line + row.number, {}).create_error(
            f"{row.actual_columns} values under {len(column_names)} columns"
        )
    return table, header_line + 1


def _detect_time_column(uri: str, text: str) -> str:
    """Return the name of the time column in the header of `text`, or `t_s` if there is none."""
    dialect = detect_dialect(uri, text, set(TIME_COLUMN_UNITS_S).intersection, column_count=2)
    return next((name for name in TIME_COLUMN_UNITS_S if name in dialect.column_names), "t_s")


def _parse_column(
    uri: str, name: str, values: pa.ChunkedArray, first_line: int, parser: Callable[[str], float]
) -> Floats:
    """Return `values` as floats, with NaN for missing and infinite ones. Text goes through `parser`."""
    data_type = values.type
    if (
        pa.types.is_floating(data_type)
        or pa.types.is_integer(data_type)
        or pa.types.is_boolean(data_type)
        or pa.types.is_null(data_type)
    ):
        floats = values.cast(
            pa.float32() if data_type == pa.float32() else pa.float64(), safe=False
        ).to_numpy()
        return np.where(np.isinf(floats), np.nan, floats)
    cells = (str(value).strip() for value in values.to_pylist())
    return np.array(
        [
            np.nan
            if cell.lower() in MISSING_VALUES
            else Row(uri, line, {name: cell}).parse_cell(name, parser)
            for line, cell in enumerate(cells, start=first_line)
        ]
    )
