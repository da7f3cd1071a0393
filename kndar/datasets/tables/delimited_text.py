"""Parse the rows and values of text files that were typed, or exported from a spreadsheet."""

import csv
import io
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kndar.core.errors import InputError
from kndar.core.names import normalize_name
from kndar.storage import filesystem

SEPARATORS = ",;\t|"
WHITESPACE = " "
"""The separator that stands for any run of spaces and tabs."""
MAX_TITLE_LINES = 20
MAX_TEXT_BYTES = 256 << 20
AMBIGUOUS_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Row:
    """The cells of a line by column name, with its position for error messages. A missing cell is empty."""

    file: str
    line: int
    cells: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def create_error(self, cause: str) -> InputError:
        """Return an error that names the row's file and line."""
        position = f"{self.file}, line {self.line}" if self.line else self.file
        return InputError(f"{position}: {cause}")

    def parse_cell[T](self, column: str, parser: Callable[[str], T]) -> T:
        """Return `parser(cell)`. An empty cell, or a `ValueError` from `parser`, raises `InputError`."""
        if not self[column]:
            raise self.create_error(f"{column} is empty")
        try:
            return parser(self[column])
        except ValueError as error:
            raise self.create_error(f"{column} is {self[column]!r}, but {error}") from error


def read_text(uri: str) -> str:
    """Read a UTF-8 file of up to `MAX_TEXT_BYTES`."""
    file_info = filesystem.get_file_info(uri)
    if file_info and file_info.size_bytes > MAX_TEXT_BYTES:
        raise InputError(f"{uri}: over the limit of {MAX_TEXT_BYTES >> 20} MB for a text file")
    return filesystem.read_text(uri)


def split_rows(uri: str, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the stripped cells of each non-empty row."""
    if separator == WHITESPACE:
        text = re.sub(r"(?m) +(?=\r?$)", "", re.sub(r"[^\S\r\n]", " ", text))
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            # A leading apostrophe escapes a spreadsheet formula, and is not part of the value.
            cells = [re.sub(r"^'(?=[-=+@])", "", cell.strip()) for cell in row]
            if separator == ";":  # semicolons imply a locale with decimal commas
                cells = [
                    cell.replace(",", ".") if AMBIGUOUS_COMMA.fullmatch(cell) else cell for cell in cells
                ]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{uri}, line {reader.line_num}: {error}") from error


class TextDialect(NamedTuple):
    """The separator and header of a delimited text file."""

    separator: str
    header_line: int
    """0 if the file has no header."""
    column_names: list[str]
    """Normalized. Empty if the file has no header."""


def detect_dialect(
    uri: str, text: str, is_header: Callable[[list[str]], object], column_count: int
) -> TextDialect:
    """Find the first line that satisfies `is_header`, with any separator.

    If there is none, use the separator that splits at least half of the lines into `column_count` cells.
    """
    lines = io.StringIO(text, newline=None)
    for line, content in enumerate(itertools.islice(lines, MAX_TITLE_LINES), start=1):
        for separator in (*SEPARATORS, WHITESPACE):
            names = [normalize_name(cell) for _, row in split_rows(uri, content, separator) for cell in row]
            if len(names) > 1 and is_header(names):
                return TextDialect(separator, line, names)
    nonempty_lines = [line for line in text.splitlines() if line.strip()]
    for separator in ";|,\t":
        matching_count = sum(line.count(separator) >= column_count - 1 for line in nonempty_lines)
        if matching_count and matching_count >= len(nonempty_lines) / 2:
            return TextDialect(separator, 0, [])
    has_whitespace = any(len(line.split()) != 1 for line in nonempty_lines)
    return TextDialect(WHITESPACE if has_whitespace else ",", 0, [])


def find_header(uri: str, text: str, required_columns: Collection[str]) -> TextDialect:
    """Find the first line that has all `required_columns`. Raise an `InputError` for a duplicate name."""
    dialect = detect_dialect(uri, text, set(required_columns).issubset, len(required_columns))
    if not dialect.header_line:
        partial_header = detect_dialect(
            uri, text, set(required_columns).intersection, len(required_columns)
        ).column_names
        missing = ", ".join(name for name in required_columns if name not in partial_header)
        raise InputError(
            f"{uri}: no header line names {missing}; it needs the columns {', '.join(required_columns)}"
        )
    if duplicate_names := [
        name for name, count in Counter(dialect.column_names).items() if name and count > 1
    ]:
        raise InputError(f"{uri}, line {dialect.header_line}: two columns are named {duplicate_names[0]}")
    return dialect


def read_rows(uri: str, required_columns: Collection[str]) -> list[Row]:
    """Read a table with a header, in any column order."""
    text = read_text(uri)
    separator, header_line, names = find_header(uri, text, required_columns)
    body = "\n" * header_line + "".join(io.StringIO(text, newline=None).readlines()[header_line:])
    rows = []
    for line, cells in split_rows(uri, body, separator):
        row = Row(uri, line, {name: cell for name, cell in zip(names, cells, strict=False) if name})
        if cells[0].startswith("#") and not any(cells[1:]):
            continue
        if any(cells[len(names) :]):
            raise row.create_error(
                f"{len(cells)} values under {len(names)} columns; quote any value that contains {separator!r}"
            )
        if [normalize_name(cell) for cell in cells] != names:  # concatenated files repeat their header
            rows.append(row)
    return rows


def parse_number(text: str) -> float:
    """Parse a finite number, with a decimal point or comma and an optional thousands separator."""
    if AMBIGUOUS_COMMA.fullmatch(text):
        raise ValueError("its comma could mark decimals or thousands; write it with a point or without")
    # A thousands separator is unambiguous if it is a space, or if a different decimal separator follows.
    if thousands_match := re.fullmatch(
        r"[-+]?\d{1,3}(?:(\s)\d{3}(?:[.,]\d+)?|([.,])\d{3}(?!\2)[.,]\d+)", text
    ):
        text = text.replace(thousands_match[1] or thousands_match[2], "")
    if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", text):
        raise ValueError("it must be a number")
    value = float(text.replace(",", "."))
    if not math.isfinite(value):
        raise ValueError("it is too large")
    return value


def parse_offset_s(text: str) -> float:
    """Return seconds from `17`, `17.5 s`, `0:17` or `00:00:17,5`, with an optional sign."""
    if match := re.fullmatch(r"([-+]?)(?:(\d{1,3}):(?=[0-5]?\d:))?(\d{1,4}):([0-5]?\d(?:[.,]\d+)?)", text):
        sign, hours, minutes, seconds = match.groups()
        total_s = int(hours or 0) * 3600 + int(minutes) * 60 + float(seconds.replace(",", "."))
        return -total_s if sign == "-" else total_s
    if ":" in text:
        raise ValueError("it must be seconds, m:ss or h:mm:ss")
    return parse_number(re.sub(r"(?i)\s*s(ec)?$", "", text))


def parse_time_s(text: str) -> float:
    """Like `parse_offset_s`, but reject a negative value."""
    seconds = parse_offset_s(text)
    if seconds < 0:
        raise ValueError("a time cannot be negative")
    return seconds


def parse_class_id(text: str) -> int:
    """Parse a class id such as `3`, `3.0` or `Class 3`."""
    match = re.fullmatch(r"(?i)(?:class[\s_]*)?(\d{1,9})(?:[.,]0+)?", text)
    if not match:
        raise ValueError("it must be a class number")
    return int(match[1])


def parse_flag(text: str) -> bool:
    """Parse a boolean such as `true`, `no`, `1` or `x`."""
    if text.lower() in ("1", "1.0", "true", "yes", "y", "x"):
        return True
    if text.lower() in ("0", "0.0", "false", "no", "n"):
        return False
    raise ValueError("it must be true or false")


def format_csv(column_names: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    """Return `rows` as CSV with a header. Strings that a spreadsheet would evaluate are escaped."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(_escape_formula, column_names))
    for row in rows:
        writer.writerow(_escape_formula(row.get(name)) for name in column_names)
    return buffer.getvalue()


def _escape_formula(value: object) -> object:
    if isinstance(value, str) and re.match(r"\s*[-=+@]|[\t\r]", value):
        return f"'{value}"
    return value
