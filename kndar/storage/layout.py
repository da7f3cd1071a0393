"""The directory layout of a store. An artifact is named by its cache key, and is written once."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from kndar.core.errors import InputError
from kndar.storage import filesystem
from kndar.storage.file_patterns import (
    FILE_PATTERNS,
    KEYED_FILE_PATTERNS,
    RUN_FILE_PATTERNS,
    is_artifact_path,
)

STORE_MARKER = "store.json"
RUN_MARKER = "run.json"
EXPORT_MARKER = "export.json"


def _parse_key(subpath: str) -> str:
    """Return the cache key that a path such as `KEY.parquet` or `KEY/0.parquet` starts with."""
    return subpath.split("/")[0].split(".")[0]


@dataclass(frozen=True)
class Store:
    """The directory or S3 prefix that holds kndar's artifacts."""

    uri: str

    def get_uri(self, *parts: str) -> str:
        """Return the URI of the relative path that consists of `parts`."""
        return filesystem.join_uri(self.uri, *parts)

    def get_table_uri(self, directory: str, key: str) -> str:
        """Return the URI of the Parquet file with the cache key `key`."""
        return self.get_uri(directory, f"{key}.parquet")

    def list_files(
        self, directory: str, suffix: str = "", patterns: Mapping[str, str] = FILE_PATTERNS
    ) -> list[str]:
        """Return the URIs below `directory` that end with `suffix` and match `patterns`."""
        uris = filesystem.list_file_uris(self.get_uri(directory), suffix)
        return [uri for uri in uris if is_artifact_path(self.get_relative_path(uri), patterns)]

    def get_relative_path(self, uri: str) -> str:
        """Return the path of `uri` relative to the store."""
        return uri.removeprefix(self.uri).lstrip("/")

    def list_table_keys(self, directory: str) -> set[str]:
        """Return the keys of the tables in `directory`."""
        return {name.removesuffix(".parquet") for name in filesystem.list_files(self.get_uri(directory))}

    def list_keyed_files(self) -> dict[str, tuple[str, filesystem.FileInfo]]:
        """Return the cache key and the `FileInfo` of each file in `KEYED_FILE_PATTERNS`, by URI."""
        return {
            self.get_uri(directory, subpath): (_parse_key(subpath), file_info)
            for directory in KEYED_FILE_PATTERNS
            for subpath, file_info in filesystem.list_files(self.get_uri(directory)).items()
            if is_artifact_path(f"{directory}/{subpath}")
        }

    def list_run_files(self) -> list[str]:
        """Return the URIs of the files of all runs, including gate evaluations and previews."""
        return [uri for directory in RUN_FILE_PATTERNS for uri in self.list_files(directory)]

    def list_run_markers(self) -> list[str]:
        """Return the URI of each run's `RUN_MARKER` file."""
        return [uri for uri in self.list_run_files() if filesystem.get_basename(uri) == RUN_MARKER]

    def purge_versions(
        self,
        keys_in_use: Collection[str],
        input_uris: Collection[str],
        patterns: Mapping[str, str] = FILE_PATTERNS,
    ) -> list[str]:
        """Delete the old object versions of the files that match `patterns`, and return any error messages.

        The versions of `input_uris`, and of the tables in `keys_in_use`, are kept.
        """
        try:
            for uri, version_id in filesystem.list_old_versions(self.uri):
                path = self.get_relative_path(uri)
                directory, _, subpath = path.partition("/")
                is_in_use = directory in KEYED_FILE_PATTERNS and _parse_key(subpath) in keys_in_use
                if is_artifact_path(path, patterns) and not is_in_use and uri not in input_uris:
                    filesystem.delete_version(uri, version_id)
        except InputError as error:
            return [
                f"{error}; if the bucket is versioned, old versions remain, "
                "and deleting them requires s3:ListBucketVersions and s3:DeleteObjectVersion"
            ]
        return []

    @property
    def holdout_set_uri(self) -> str:
        """The URI of the document that defines the nightly holdout set."""
        return self.get_uri("nightly", "gate.json")
