"""Migrate the model cards, nightly states and dataset indexes of a format 1 store to format 2."""

from collections.abc import Callable, Iterable
from functools import partial

from kndar.core.types import Stream
from kndar.migration.documents import (
    Document,
    list_dataset_indexes,
    list_model_cards,
    list_nightly_states,
)
from kndar.migration.format_1_index import find_recordings_by_features_key, upgrade_index
from kndar.migration.format_1_names import PLUGIN_VERSIONS, POSE_NETWORK_DIGESTS, parse_column, parse_stream
from kndar.models.hub import compute_file_digest
from kndar.storage import artifacts, filesystem
from kndar.storage.cache_keys import compute_cache_key
from kndar.storage.layout import Store

# For a column's stream kind: the kind of the stream that it derives from, and the scorer that reads it.
# A kind that is not listed maps to itself.
SOURCE_KINDS = {"image": "pose", "trajectories": "pose", "fisher": "sensors"}
SCORER_NAMES = {"scores": "given", "pose": "trees", "sensors": "trees"}


def migrate_format_1(store: Store) -> None:
    """Rewrite each format 1 document of `store`. Those that are already in format 2 are skipped."""
    card_uris = list_model_cards(store)
    _upgrade_documents(card_uris, _upgrade_model_card)
    _upgrade_documents(list_nightly_states(store), lambda state: state | {"versions": PLUGIN_VERSIONS})
    model_settings = [artifacts.read_json(uri)["settings"] for uri in card_uris]
    recordings = find_recordings_by_features_key(store)
    _upgrade_documents(list_dataset_indexes(store), partial(upgrade_index, store, model_settings, recordings))


def _upgrade_documents(uris: Iterable[str], upgrade: Callable[[Document], Document]) -> None:
    for uri in uris:
        document, version = artifacts.read_json_with_version(uri)
        if artifacts.read_format_version(uri) == 1:
            # The swap fails only if a concurrent migration has already upgraded the document.
            artifacts.compare_and_swap_json(uri, upgrade(document), version)


def _upgrade_model_card(card: Document) -> Document:
    class_ids = [action["class_id"] for action in card["decoder"]["actions"]]
    streams = {parse_stream(name) for name in card.get("streams", ())}
    scorers = []
    for scorer in card["scorers"]:
        columns = [parse_column(name) for name in scorer["features"]]
        for column in columns:
            kind, view = column.stream
            streams.add(Stream(SOURCE_KINDS.get(kind, kind), view))
        stream_kind = columns[0].stream.kind
        scorers.append(
            {
                "kind": SCORER_NAMES.get(stream_kind, stream_kind),
                "name": scorer["name"],
                "columns": columns,
                "class_ids": class_ids,
                "file": scorer["file"],
            }
        )
    weight_digests = {"blazepose reader": compute_cache_key(POSE_NETWORK_DIGESTS)}
    gaze_model_uri = card["settings"].get("gaze.model")
    if gaze_model_uri and filesystem.get_file_info(gaze_model_uri):
        weight_digests["gaze reader"] = compute_file_digest(gaze_model_uri)
    return card | {
        "decoders": {"actions": card["decoder"]},
        "scorers": scorers,
        "streams": sorted(streams),
        "lineage": [PLUGIN_VERSIONS, weight_digests],
    }
