"""Identifiers of feature columns, and functions that read columns from a feature table."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kndar.core.arrays import Floats, Ints
from kndar.core.types import Stream

COLUMNS_METADATA_KEY = b"columns"
"""The key in a feature table's schema metadata whose value lists its columns, as JSON."""


class Column(NamedTuple):
    """Identifies a feature column. The field order and the string form are storage format."""

    stream: Stream
    measure: str
    window: str = ""
    """A statistic of the measure over time, such as `before_3s`. Empty for the measure itself."""

    def __str__(self) -> str:
        name = f"{self.stream}/{self.measure}"
        return f"{name}:{self.window}" if self.window else name


def attach_column_metadata(table: pa.Table, columns: Sequence[Column]) -> pa.Table:
    """Return `table` with its schema metadata replaced by the list of `columns`."""
    return table.replace_schema_metadata({COLUMNS_METADATA_KEY: json.dumps(columns)})


def parse_column_metadata(schema: pa.Schema) -> list[Column]:
    """Return the columns that the metadata of a feature table's `schema` lists."""
    entries = json.loads(schema.metadata[COLUMNS_METADATA_KEY])
    return [Column(Stream(kind, view), measure, window) for (kind, view), measure, window in entries]


def values_of(table: pa.Table, columns: Sequence[Column | str], rows: slice | Ints = slice(None)) -> Floats:
    """Return a float32 matrix with shape (rows, columns). A column that is missing from `table` is NaN."""
    available_names = set(table.column_names)
    row_count = len(np.arange(len(table))[rows])
    matrix = np.full((len(columns), row_count), np.nan, np.float32)
    for index, name in enumerate(map(str, columns)):
        if name in available_names:
            matrix[index] = table[name].to_numpy()[rows]
    return np.ascontiguousarray(matrix.T)
