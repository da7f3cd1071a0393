"""List the files of a dataset's directory."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from kndar.core.errors import InputError
from kndar.datasets.layouts.video_directory import VIDEO_SUFFIXES
from kndar.storage import filesystem
from kndar.storage.file_patterns import is_artifact_path
from kndar.storage.layout import STORE_MARKER

Listing = Mapping[str, filesystem.FileInfo]


@dataclass(frozen=True)
class DatasetDirectory:
    """A listing of a dataset's files, with case-insensitive lookup."""

    dataset_uri: str
    root_uri: str
    """The same as `dataset_uri`, unless the dataset is a single video."""
    files: Listing
    """By URI."""

    def find_file(self, path: str) -> str | None:
        """Return the URI of the file whose relative path, in lower case, is `path`."""
        return self._uris_by_path.get(path)

    def find_files(self, pattern: str) -> list[str]:
        """Return the URIs of the files whose relative paths, in lower case, match the regex `pattern`."""
        return [uri for path, uri in self._uris_by_path.items() if re.fullmatch(pattern, path)]

    @cached_property
    def _uris_by_path(self) -> dict[str, str]:
        return {uri.removeprefix(f"{self.root_uri}/").lower(): uri for uri in self.files}


def list_dataset_directory(uri: str) -> DatasetDirectory:
    """List the dataset at `uri`, which is a directory or a single video."""
    if uri.lower().endswith(VIDEO_SUFFIXES) and (file_info := filesystem.get_file_info(uri)):
        root_uri = filesystem.get_parent_uri(uri)
        return DatasetDirectory(uri, root_uri, {f"{root_uri}/{filesystem.get_basename(uri)}": file_info})
    # Hidden files, such as macOS's `._` copies, belong to the operating system.
    listing = {path: info for path, info in filesystem.list_files(uri).items() if "/." not in f"/{path}"}
    if not listing:
        if filesystem.get_file_info(uri):
            raise InputError(f"{uri}: is a file, not a dataset directory")
        raise InputError(f"{uri}: no such dataset, or it is empty")
    files = {f"{uri}/{path}": info for path, info in _exclude_store_videos(listing).items()}
    return DatasetDirectory(uri, uri, files)


def _exclude_store_videos(listing: Listing) -> Listing:
    """Remove the renders and exported clips of any store that is at or inside the dataset."""
    prefixes = [
        path.removesuffix(STORE_MARKER) for path in listing if filesystem.get_basename(path) == STORE_MARKER
    ]

    def is_store_video(path: str) -> bool:
        relative_paths = (path.removeprefix(prefix) for prefix in prefixes if path.startswith(prefix))
        return path.endswith(".mp4") and any(map(is_artifact_path, relative_paths))

    return {path: info for path, info in listing.items() if not is_store_video(path)}
