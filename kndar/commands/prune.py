"""The prune command: remove from a store what no dataset refers to any more."""

import logging
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from kndar.catalog.dataset_loading import load_stored_dataset
from kndar.catalog.index import DatasetIndex, read_all_indexes
from kndar.catalog.model_registry import ModelRegistry
from kndar.config import DEFAULT_SETTINGS, Settings
from kndar.core.concurrency import map_concurrently
from kndar.core.errors import InputError
from kndar.core.results import Result
from kndar.migration.upgrade import open_store
from kndar.storage import artifacts, filesystem
from kndar.storage.lease import Lease

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pruning(Result):
    """The result of `prune`. If `deleted` is false, it is a dry run."""

    deleted: bool
    files: list[str]
    bytes: int
    models: list[str]
    """The models that were trained on removed data. They are not deleted, and neither are such `runs`."""
    runs: list[str]

    def to_display_fields(self) -> dict[str, Any]:
        status = "deleted" if self.deleted else "would be deleted with --delete"
        summary = f"{len(self.files)} files of {self.bytes / 1e6:.1f} MB {status}"
        notices = [f"kept, although derived from removed data: {name}" for name in self.models + self.runs]
        return {"lines": [*self.files, summary, *notices]}


def prune(
    dataset: filesystem.Location,
    *,
    out: filesystem.Location,
    delete: bool = False,
    settings: Settings = DEFAULT_SETTINGS,
) -> Pruning:
    """List, or delete, the artifacts derived from files that the dataset no longer lists."""
    # Load every view, so that the artifacts of a view outside `dataset.views` are not pruned.
    dataset_settings = settings.dataset.model_copy(update={"views": ()})
    loaded = load_stored_dataset(dataset, dataset_settings, out)
    store = open_store(out, create=False)
    with Lease(store, settings.nightly.lease_s) if delete else nullcontext():
        # List files before reading indexes: a concurrent command claims its keys before it writes files.
        stored_files = store.list_keyed_files()
        index = DatasetIndex(store, loaded.uri)
        if not index.version:
            raise InputError(
                f"{store.uri}: has no index of {loaded.uri}; name the dataset as it was extracted"
            )
        if not any(source.version for source in index.restore_expired_sources(loaded).sources):
            raise InputError(f"{loaded.uri}: none of its files was found, so nothing is pruned")
        outdated_keys = index.find_outdated_keys(loaded)
        other_indexes = [other for other in read_all_indexes(store) if other.uri != index.uri]
        used_keys = (index.entries.keys() - outdated_keys).union(*(other.entries for other in other_indexes))
        input_uris = {source.uri for source in loaded.sources if source.uri not in loaded.file_assignments}
        input_uris.update(
            index.get_listed_input_uris(), *(other.get_listed_input_uris() for other in other_indexes)
        )
        # A key that no index lists is kndar's only if one of its files has the format marker.
        unused_keys = outdated_keys - used_keys
        for uri, (key, _) in stored_files.items():
            if key not in used_keys and key not in unused_keys and artifacts.has_format_marker(uri):
                unused_keys.add(key)
        unused_files = {
            uri: info
            for uri, (key, info) in stored_files.items()
            if key in unused_keys and uri not in input_uris
        }
        if delete:
            map_concurrently(filesystem.delete_file, unused_files)
            index.remove_entries(outdated_keys)
            for reason in store.purge_versions(used_keys, input_uris):
                log.warning("%s", reason)
    models = [
        card.id for card in ModelRegistry(store).list_cards() if not used_keys.issuperset(card.data.values())
    ]
    runs = [
        filesystem.get_parent_uri(uri)
        for uri in store.list_run_markers()
        if artifacts.has_format_marker(uri) and not used_keys.issuperset(artifacts.read_json(uri)["features"])
    ]
    size_bytes = sum(info.size_bytes for info in unused_files.values())
    return Pruning(deleted=delete, files=sorted(unused_files), bytes=size_bytes, models=models, runs=runs)
