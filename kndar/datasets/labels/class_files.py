"""`classes.txt`, which names a dataset's classes."""

import itertools
import re

from kndar.core.errors import InputError
from kndar.core.names import normalize_name
from kndar.datasets.classes import MAX_CLASSES, Classes
from kndar.datasets.tables.delimited_text import Row, read_text

CLASS_PATTERN = re.compile(r'[\s"]*(?P<id>\d{1,9})(?:\.0+)?[\s",;:.|]+(?P<name>.*?)[\s",;|]*')
ATTRIBUTE_PATTERN = re.compile(r'(?i)[\s"]*[,;|\t][\s"]*(track|description)\s*[:=]')
# The separators and quotes that a spreadsheet leaves around a value.
PADDING_CHARACTERS = ' \t,;|"'


def read_classes(uri: str) -> Classes:
    """Read lines of `id name`, each optionally followed by `; track: ...` and `; description: ...`."""
    names: dict[int, str] = {}
    attributes: dict[str, dict[int, str]] = {"track": {}, "description": {}}
    for line, content in enumerate(read_text(uri).splitlines(), start=1):
        row = Row(uri, line, {})
        definition, *attribute_parts = ATTRIBUTE_PATTERN.split(content)
        match = CLASS_PATTERN.fullmatch(definition)
        if not match or not match["name"]:
            is_blank = not definition.strip(PADDING_CHARACTERS)
            is_comment = definition.lstrip().startswith("#")
            is_header = not names and not match
            if is_blank or is_comment or is_header:
                continue
            raise row.create_error(
                f"expected a number and a name, such as `1 drinking`, not {definition.strip()!r}"
            )
        class_id = int(match["id"])
        for attribute, padded_value in itertools.batched(attribute_parts, 2, strict=True):
            attribute = attribute.lower()
            if value := padded_value.strip(PADDING_CHARACTERS):
                attributes[attribute][class_id] = normalize_name(value) if attribute == "track" else value
        if names.setdefault(class_id, match["name"]) != match["name"]:
            raise row.create_error(f"class {match['id']} is already named {names[class_id]!r}")
    if names.get(0, "").lower() == "background":
        del names[0]
    if not 0 < len(names) <= MAX_CLASSES:
        raise InputError(f"{uri}: expected 1 to {MAX_CLASSES} lines such as `1 drinking`")
    return Classes(
        dict(sorted(names.items())), tracks=attributes["track"], descriptions=attributes["description"]
    )
