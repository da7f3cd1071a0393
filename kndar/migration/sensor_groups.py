"""Name the `statistics` feature group wherever `original` served as its alias for sensors."""

from kndar.migration.documents import Document, list_dataset_indexes, list_model_cards, update_documents
from kndar.storage.layout import Store


def add_statistics_group(store: Store) -> None:
    """Update the models of sensor streams, and the index entries of their feature tables."""
    update_documents(list_model_cards(store), _upgrade_model_card)
    update_documents(list_dataset_indexes(store), _upgrade_index)


def _uses_alias(groups: list[str]) -> bool:
    return "original" in groups and "statistics" not in groups


def _upgrade_model_card(card: Document) -> Document:
    groups = card["settings"]["features.groups"]
    has_sensors = any(kind == "sensors" for kind, _ in card["streams"])
    if not has_sensors or not _uses_alias(groups):
        return card
    return card | {"settings": card["settings"] | {"features.groups": [*groups, "statistics"]}}


def _upgrade_index(index: Document) -> Document:
    """Keep the feature tables of expired sensor files, which cannot be recomputed, valid for those models."""
    if not any(map(_has_sensor_input, index["tables"].values())):
        return index
    tables = dict(index["tables"])
    for key, entry in index["tables"].items():
        versions, key_settings = entry["recipe"]
        if _uses_alias(key_settings.get("groups", [])):
            groups = sorted([*key_settings["groups"], "statistics"])
            tables[key] = entry | {"recipe": [versions, key_settings | {"groups": groups}]}
    return index | {"tables": tables}


def _has_sensor_input(entry: Document) -> bool:
    _, key_settings = entry["recipe"]
    return any(kind == "sensors" for _view, kind, *_ in key_settings.get("files", ()))
