"""The JSON and Parquet files that kndar stores, each marked with its format version."""

import itertools
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kndar.core.errors import InputError
from kndar.storage import filesystem

FORMAT_VERSION = 2
# Storage format: the key of kndar's JSON document in the metadata of a Parquet or safetensors file.
METADATA_KEY = b"kndar"
SAFETENSORS_LENGTH_BYTES = 8


def _strip_format_version(uri: str, document: dict[str, Any]) -> dict[str, Any]:
    """Remove `format_version` from `document`. Raise an `InputError` if it exceeds `FORMAT_VERSION`."""
    version = document.pop("format_version")
    if version > FORMAT_VERSION:
        raise InputError(f"{uri}: written by a newer kndar (format {version}); upgrade to read it")
    return document


def serialize_json(document: Mapping[str, Any]) -> bytes:
    """Return `document` as JSON, with `format_version` added."""
    return json.dumps({"format_version": FORMAT_VERSION, **document}, allow_nan=False).encode()


def write_json(uri: str, document: Mapping[str, Any]) -> None:
    """Write `document` atomically, with `format_version` added."""
    filesystem.write_bytes(uri, serialize_json(document))


def parse_json(uri: str, content: bytes) -> dict[str, Any]:
    """Return the JSON `content` without its `format_version`. `uri` is for error messages."""
    try:
        return _strip_format_version(uri, json.loads(content))
    except (ValueError, KeyError) as error:
        raise InputError(f"{uri}: damaged, or not written by kndar ({error})") from error


def read_json(uri: str) -> dict[str, Any]:
    """Read a document that `write_json` wrote. Raise an `InputError` if it is damaged or too new."""
    return parse_json(uri, filesystem.read_bytes(uri))


def parse_safetensors_metadata(uri: str, content: bytes) -> dict[str, Any]:
    """Return kndar's metadata in the safetensors file `content`, whose JSON header follows its length."""
    header_length = int.from_bytes(content[:SAFETENSORS_LENGTH_BYTES], "little")
    header = json.loads(content[SAFETENSORS_LENGTH_BYTES : SAFETENSORS_LENGTH_BYTES + header_length])
    return parse_json(uri, header["__metadata__"][METADATA_KEY.decode()].encode())


def read_format_version(uri: str) -> int:
    """Return the `format_version` of a JSON file. Raise an `InputError` if it exceeds `FORMAT_VERSION`."""
    content = filesystem.read_bytes(uri)
    parse_json(uri, content)  # raises for a damaged file or a newer format
    return json.loads(content)["format_version"]


def has_format_marker(uri: str) -> bool:
    """Return whether `uri` is a JSON or Parquet file with the format version that kndar writes."""
    try:
        if uri.endswith(".parquet"):
            return METADATA_KEY in (read_schema(uri).metadata or {})
        return uri.endswith(".json") and "format_version" in json.loads(filesystem.read_bytes(uri))
    except ValueError, TypeError, pa.ArrowException:
        return False


def read_json_with_version(uri: str) -> tuple[dict[str, Any], str | None]:
    """Return a document and its version for `compare_and_swap_json`, or `({}, None)` if it is missing."""
    result = filesystem.read_bytes_with_version(uri)
    if result is None:
        return {}, None
    content, version = result
    return parse_json(uri, content), version


def compare_and_swap_json(uri: str, document: Mapping[str, Any], expected_version: str | None) -> str | None:
    """Write `document` if the file is at `expected_version`. Return the new version, or else None."""
    return filesystem.compare_and_swap(uri, serialize_json(document), expected_version)


def write_table(uri: str, table: pa.Table, metadata: Mapping[str, Any] | None = None) -> None:
    """Write `table` as a Parquet file, with `metadata` in its schema."""
    write_parts(uri, iter([table]), metadata)


def write_parts(uri: str, parts: Iterator[pa.Table], metadata: Mapping[str, Any] | None = None) -> None:
    """Write one or more tables as one Parquet file. It is built on disk, so they need not fit in memory."""
    first_part = next(parts)
    schema = first_part.schema.with_metadata(
        {**(first_part.schema.metadata or {}), METADATA_KEY: serialize_json(metadata or {})}
    )
    with tempfile.NamedTemporaryFile() as temporary_file:
        with pq.ParquetWriter(
            temporary_file.name, schema, compression="lz4", use_dictionary=False, write_statistics=False
        ) as writer:
            for part in itertools.chain([first_part], parts):
                writer.write_table(part)
        filesystem.write_bytes(uri, Path(temporary_file.name))


@filesystem.retry_on_storage_error
def read_columns(uri: str, columns: Iterable[str]) -> pa.Table:
    """Return those of `columns` that exist in a Parquet file, without downloading other columns."""
    # Otherwise the columns of the previous call still count towards a long recording's peak memory.
    pa.default_memory_pool().release_unused()
    with filesystem.open_seekable(uri, read_ahead=False) as file:
        parquet_file = pq.ParquetFile(file, pre_buffer=True)
        column_names = list(columns)
        row_groups = (
            parquet_file.read_row_group(index, column_names, use_threads=False)
            for index in range(parquet_file.num_row_groups)
        )
        return pa.concat_tables(row_groups)


@filesystem.retry_on_storage_error
def read_schema(uri: str) -> pa.Schema:
    """Return the schema of a Parquet file, without downloading its rows."""
    with filesystem.open_seekable(uri, read_ahead=False) as file:
        return pq.read_schema(file)


def read_metadata(uri: str) -> dict[str, Any]:
    """Return the `metadata` that was passed to `write_table`, without downloading the rows."""
    return _parse_metadata(uri, read_schema(uri))


def read_table(
    uri: str, columns: Sequence[str] | Callable[[list[str], int], list[str]] | None = None
) -> tuple[pa.Table, dict[str, Any]]:
    """Return a table and its metadata, which is empty unless kndar wrote the file.

    A callable `columns` receives the column names and the row count, and returns the columns to read.
    """
    try:
        file = pq.ParquetFile(pa.BufferReader(filesystem.read_bytes(uri)))
        selected_columns = (
            columns(file.schema_arrow.names, file.metadata.num_rows) if callable(columns) else columns
        )
        pa.default_memory_pool().release_unused()
        table = file.read(selected_columns, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{uri}: not a readable Parquet file ({error})") from error
    return table, _parse_metadata(uri, file.schema_arrow)


def _parse_metadata(uri: str, schema: pa.Schema) -> dict[str, Any]:
    content = (schema.metadata or {}).get(METADATA_KEY)
    return _strip_format_version(uri, json.loads(content)) if content else {}
