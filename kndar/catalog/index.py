"""A dataset's index in a store: its tables, the files that they derive from, and their metadata."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple, Self

from pydantic import TypeAdapter

from kndar.catalog.table_metadata import VideoTableMetadata
from kndar.core.concurrency import map_concurrently
from kndar.core.types import VideoId
from kndar.datasets.dataset import Dataset, FileAssignment, Source
from kndar.readers.base import KEYPOINTS
from kndar.storage import artifacts
from kndar.storage.cache_keys import CacheKeySpec, compute_cache_key
from kndar.storage.layout import Store


class ArtifactRequest(NamedTuple):
    """A table that a command needs."""

    directory: str
    key_spec: CacheKeySpec
    sources: Sequence[Source]
    is_computable: bool
    """False if an input has expired."""


class StoredArtifact[M](NamedTuple):
    """The cache key and the metadata of a table that exists in the store."""

    key: str
    metadata: M


class FileOwner(NamedTuple):
    """A recording that lists an input file, and its driver."""

    driver: str
    video_id: VideoId


class IndexEntry(NamedTuple):
    """The directory, inputs, cache key specification and metadata of one table."""

    directory: str
    input_versions: dict[str, str]
    """The version of each input file, by URI."""
    key_spec: CacheKeySpec
    serialized_metadata: dict[str, Any] | None = None
    """A copy of the table's Parquet metadata. None until the table has been written."""

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        return cls(
            document["folder"], document["inputs"], CacheKeySpec(*document["recipe"]), document["footer"]
        )

    def to_json(self) -> dict[str, Any]:
        """Return the entry under its stored field names, which are storage format."""
        return {
            "folder": self.directory,
            "inputs": self.input_versions,
            "recipe": self.key_spec,
            "footer": self.serialized_metadata,
        }

    @property
    def input_key(self) -> tuple[str, frozenset[tuple[str, str]]]:
        """Equal for the tables in one directory that derive from the same file versions."""
        return self.directory, frozenset(self.input_versions.items())


class DatasetIndex:
    """The tables that a dataset has in a store, including those of other settings and views."""

    def __init__(self, store: Store, dataset_uri: str) -> None:
        self._store = store
        self.dataset_uri = dataset_uri
        self.uri = store.get_uri("datasets", f"{compute_cache_key(dataset_uri)}.json")
        self._pending_assignments: Mapping[str, FileAssignment] = {}
        self._pending_owners: dict[str, list[FileOwner]] = {}
        self._load_document()

    def _load_document(self) -> None:
        document, self.version = artifacts.read_json_with_version(self.uri)
        self._file_versions: dict[str, str] = document.get("versions", {})
        self.entries = {key: IndexEntry.from_json(entry) for key, entry in document.get("tables", {}).items()}
        self.owners = {
            uri: [FileOwner(*owner) for owner in owners] for uri, owners in document.get("owners", {}).items()
        }
        """The recordings that each file belonged to when it was last listed."""
        self.file_assignments = {
            uri: FileAssignment(*assignment) for uri, assignment in document.get("places", {}).items()
        }

    def register_files(self, dataset: Dataset) -> None:
        """Store the owners and assignments of the files of `dataset` with the next update."""
        self._pending_assignments = dataset.file_assignments
        for recording in dataset.all_recordings:
            for uri in {source.uri for source in recording.sources}:
                self._pending_owners.setdefault(uri, []).append(
                    FileOwner(recording.driver, recording.video_id)
                )

    def restore_expired_sources(self, dataset: Dataset) -> Dataset:
        """Give each missing file its last indexed version, as needed when a bucket expires video."""

        def restore_source(source: Source) -> Source:
            if source.version or source.uri not in self._file_versions:
                return source
            return replace(source, version=self._file_versions[source.uri], expired=True)

        return dataset.select_recordings(
            replace(recording, sources=tuple(map(restore_source, recording.sources)))
            for recording in dataset.recordings
        )

    def claim_artifacts[M](
        self, requests: Mapping[str, ArtifactRequest], metadata_type: type[M]
    ) -> dict[str, StoredArtifact[M]]:
        """Add the keys of `requests` to the index, and return the stored tables that satisfy them.

        A request that is not computable is satisfied by the closest table from another version of the code.
        """
        directories = {request.directory for request in requests.values()}
        stored_keys = {key for directory in directories for key in self._store.list_table_keys(directory)}
        candidate_keys = defaultdict(list)
        for key, entry in self.entries.items():
            if key in stored_keys and entry.serialized_metadata:
                candidate_keys[entry.input_key].append(key)

        entries = {}
        satisfying_keys = {}
        for requested_key, request in requests.items():
            input_versions = {source.uri: source.version for source in request.sources if source.version}
            entry = IndexEntry(request.directory, input_versions, request.key_spec)
            key = requested_key
            if key not in stored_keys and not request.is_computable:
                key = self._find_closest_key(request.key_spec, candidate_keys[entry.input_key]) or key
            if key in stored_keys:
                satisfying_keys[requested_key] = key
            entries[key] = self.entries.get(key, entry)

        # A command that was killed may have written a table without recording its metadata.
        unread_keys = [key for key in stored_keys & entries.keys() if not entries[key].serialized_metadata]
        unread_uris = [self._store.get_table_uri(entries[key].directory, key) for key in unread_keys]
        unread_metadata = map_concurrently(artifacts.read_metadata, unread_uris)
        for key, metadata in zip(unread_keys, unread_metadata, strict=True):
            entries[key] = entries[key]._replace(serialized_metadata=metadata)
        self._update_entries(entries)

        adapter = TypeAdapter(metadata_type)
        return {
            requested_key: StoredArtifact(key, adapter.validate_python(entries[key].serialized_metadata))
            for requested_key, key in satisfying_keys.items()
        }

    def _find_closest_key(self, requested: CacheKeySpec, keys: Iterable[str]) -> str | None:
        """Return the compatible key that shares most plugins with `requested`, and then the newest."""
        ranks = {}
        for key in keys:
            spec = self.entries[key].key_spec
            shared_plugins = spec.versions.keys() & requested.versions.keys()
            if shared_plugins and spec.is_compatible_with(requested):
                ranks[key] = (len(shared_plugins), sum(spec.versions.values()), len(spec.parameters), key)
        return max(ranks, key=ranks.__getitem__, default=None)

    def record_metadata[M](self, metadata_by_key: Mapping[str, M], metadata_type: type[M]) -> None:
        """Record the metadata of claimed tables that have been written."""
        adapter = TypeAdapter(metadata_type)  # an untyped adapter would ignore a dataclass's aliases
        entries = {}
        for key, metadata in metadata_by_key.items():
            serialized = adapter.dump_python(metadata, mode="json", exclude_unset=True)
            entries[key] = self.entries[key]._replace(serialized_metadata=serialized)
        self._update_entries(entries)

    def get_keypoint_metadata(self, sources: Iterable[Source]) -> dict[Source, VideoTableMetadata]:
        """Return the metadata of the newest key point table of each of `sources` that has one."""
        entries_by_input: dict[tuple[str, str | None], IndexEntry] = {
            file_version: entry
            for entry in self.entries.values()
            if entry.directory == KEYPOINTS and entry.serialized_metadata
            for file_version in entry.input_versions.items()
        }
        metadata_by_source = {}
        for source in sources:
            if entry := entries_by_input.get((source.uri, source.version)):
                metadata_by_source[source] = VideoTableMetadata.model_validate(entry.serialized_metadata)
        return metadata_by_source

    def find_outdated_keys(self, dataset: Dataset) -> set[str]:
        """Return the keys of the tables with an input that has changed, or that `dataset` no longer lists."""
        sources = self.restore_expired_sources(dataset).sources
        versions = {source.uri: source.version for source in sources}
        return {
            key for key, entry in self.entries.items() if not entry.input_versions.items() <= versions.items()
        }

    def find_derived_keys(self, uris: Set[str]) -> set[str]:
        """Return the keys of the tables that have one of `uris` as an input."""
        return {key for key, entry in self.entries.items() if not uris.isdisjoint(entry.input_versions)}

    def get_input_uris(self) -> set[str]:
        return {uri for entry in self.entries.values() for uri in entry.input_versions}

    def get_listed_input_uris(self) -> set[str]:
        """Return the inputs that the dataset listed explicitly, which may be at any path in the store."""
        return self.get_input_uris() - self.file_assignments.keys()

    def remove_entries(self, keys: Iterable[str]) -> None:
        """Remove `keys` from the index, without deleting their tables."""
        self._update_entries({}, removed_keys=keys)

    def _update_entries(self, entries: Mapping[str, IndexEntry], removed_keys: Iterable[str] = ()) -> None:
        """Add `entries` and remove `removed_keys`, keeping the concurrent updates of other commands."""
        changed_entries = {key: entry for key, entry in entries.items() if entry != self.entries.get(key)}
        removed_keys = self.entries.keys() & removed_keys
        versions = {
            uri: version for entry in entries.values() for uri, version in entry.input_versions.items()
        }
        has_new_owners = any(
            self._pending_owners.get(uri, owners) != owners for uri, owners in self.owners.items()
        )
        has_new_versions = not versions.items() <= self._file_versions.items()
        if not (changed_entries or removed_keys or has_new_owners or has_new_versions):
            return
        while True:
            merged_entries = self.entries | changed_entries
            new_entries = {key: entry for key, entry in merged_entries.items() if key not in removed_keys}
            if self._try_write(new_entries, self._file_versions | versions):
                return
            self._load_document()

    def _try_write(self, entries: dict[str, IndexEntry], versions: dict[str, str]) -> bool:
        """Write the index without the files that no entry uses. Return False on a concurrent update."""
        used_versions = {pair for entry in entries.values() for pair in entry.input_versions.items()}
        used_uris = {uri for uri, _ in used_versions}
        versions = {uri: version for uri, version in versions.items() if (uri, version) in used_versions}
        owners = _filter_keys(self.owners | self._pending_owners, used_uris)
        document = {
            "dataset": self.dataset_uri,
            "versions": versions,
            "owners": owners,
            "places": _filter_keys({**self.file_assignments, **self._pending_assignments}, used_uris),
            "tables": {key: entry.to_json() for key, entry in entries.items()},
        }
        new_version = artifacts.compare_and_swap_json(self.uri, document, self.version)
        if not new_version:
            return False
        self.version = new_version
        self.entries = entries
        self.owners = owners
        self._file_versions = versions
        return True


def _filter_keys[T](mapping: Mapping[str, T], keys: set[str]) -> dict[str, T]:
    return {key: value for key, value in mapping.items() if key in keys}


def read_all_indexes(store: Store) -> list[DatasetIndex]:
    """Return the index of every dataset that has used `store`."""
    return [
        DatasetIndex(store, artifacts.read_json(uri)["dataset"])
        for uri in store.list_files("datasets", ".json")
    ]
