"""List the field names in the files of a store, without kndar's own readers."""

import json
import re

import pyarrow.parquet as pq
from safetensors import safe_open

# A JSON key that contains a hash or a path is data, and not a field name.
DATA_KEY = re.compile(r"[0-9a-f]{12}|/")
# They hold the timings of a job, which no command reads.
IGNORED_DIRECTORIES = {"summaries"}


def list_stored_fields(store):
    """Return the path of each field in `store`, such as `models:decoders.actions.event_cost`."""
    fields = set()
    for file in store.rglob("*"):
        directory = file.relative_to(store).parts[0]
        if directory not in IGNORED_DIRECTORIES:
            fields.update(f"{directory}:{'.'.join(path)}" for path in iter_key_paths(read_document(file)))
    return fields


def read_document(file):
    """Return the structured content of a JSON, Parquet or safetensors file, and None for any other file."""
    if file.suffix == ".json" and not file.name.startswith("scorer-"):  # those are in XGBoost's format
        return json.loads(file.read_text())
    if file.suffix == ".parquet":
        table = pq.read_table(file)
        document = dict.fromkeys(table.column_names)
        document["metadata"] = json.loads(table.schema.metadata[b"kndar"])
        if file.name == "results.parquet":
            document["result"] = [json.loads(row) for row in table["result"].to_pylist()]
        return document
    if file.suffix == ".safetensors":
        with safe_open(file, "numpy") as tensors:
            return dict.fromkeys(tensors.keys()) | {"metadata": json.loads(tensors.metadata()["kndar"])}
    return None


def iter_key_paths(value, prefix=()):
    """Yield the sequence of keys that leads to each member of the JSON objects in `value`."""
    if isinstance(value, list):
        for element in value:
            yield from iter_key_paths(element, prefix)
    elif isinstance(value, dict):
        for key, member in value.items():
            path = (*prefix, "*" if DATA_KEY.search(key) else key)
            yield path
            yield from iter_key_paths(member, path)
