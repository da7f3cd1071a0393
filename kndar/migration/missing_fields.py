"""Add the fields that format 2 introduced to the files that lack them.

Version 0.2.0 left such files in the stores that it migrated, so the format version does not identify them.
"""

import pyarrow as pa

from kndar.migration.documents import list_model_cards, list_nightly_states, update_documents
from kndar.migration.gaze_cards import UNKNOWN_PEOPLE
from kndar.storage import artifacts, filesystem
from kndar.storage.layout import Store

REVIEW_COLUMN = "review"
# Without profiles, a model detects no distribution shift, and so scores every stream.
MODEL_CARD_DEFAULTS: dict[str, object] = {"profiles": []}
NIGHTLY_STATE_DEFAULTS: dict[str, object] = {
    "weights": {},
    "owners": {},
    "renamed": {},
    "unfinished": {},
    "gate_trips": [],
    "rates": None,
    "rates_of": None,
}


def add_missing_fields(store: Store) -> None:
    """Complete the model cards, nightly states, gaze evaluations and event tables of `store`."""
    update_documents(list_model_cards(store), lambda card: MODEL_CARD_DEFAULTS | card)
    update_documents(list_nightly_states(store), lambda state: NIGHTLY_STATE_DEFAULTS | state)
    evaluation_uris = filesystem.list_file_uris(store.get_uri("gaze", "evaluations"), "/metrics.json")
    update_documents(
        filter(artifacts.has_format_marker, evaluation_uris),
        lambda metrics: {"people": UNKNOWN_PEOPLE} | metrics,
    )
    for uri in store.list_run_files():
        if filesystem.get_basename(uri) == "events.parquet" and artifacts.has_format_marker(uri):
            _add_review_column(uri)


def _add_review_column(events_uri: str) -> None:
    if REVIEW_COLUMN in artifacts.read_schema(events_uri).names:
        return
    events, metadata = artifacts.read_table(events_uri)
    reviews = pa.nulls(len(events), pa.string())
    artifacts.write_table(events_uri, events.append_column(REVIEW_COLUMN, reviews), metadata)
