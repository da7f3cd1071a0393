"""Rewrite a store's JSON documents while other processes may be writing them."""

from collections.abc import Callable, Iterable
from typing import Any

from kndar.storage import artifacts
from kndar.storage.layout import Store

Document = dict[str, Any]


def update_documents(uris: Iterable[str], transform: Callable[[Document], Document]) -> None:
    """Replace each document that `transform` changes. After a concurrent write, that document is retried."""
    for uri in uris:
        while True:
            document, version = artifacts.read_json_with_version(uri)
            if version is None:  # it was deleted after the listing
                break
            updated = transform(document)
            if updated == document or artifacts.compare_and_swap_json(uri, updated, version):
                break


def list_model_cards(store: Store) -> list[str]:
    """Return the URI of each action model's `model.json`."""
    return store.list_files("models", "/model.json")


def list_dataset_indexes(store: Store) -> list[str]:
    """Return the URI of each dataset's index of stored tables."""
    return store.list_files("datasets", ".json")


def list_nightly_states(store: Store) -> list[str]:
    """Return the URI of each dataset's nightly state, excluding the holdout set and lease files."""
    return [uri for uri in store.list_files("nightly", ".json") if "published" in artifacts.read_json(uri)]
