"""The changes to a store that erase one driver."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from kndar.erasure.json_redaction import JsonRedactor
from kndar.erasure.subject import ErasureSubject
from kndar.storage import artifacts, filesystem
from kndar.storage.file_patterns import FILE_PATTERNS
from kndar.storage.layout import Store

JsonDocument = dict[str, Any]


@dataclass
class ErasurePlan:
    """Changes are applied in order. A file that identifies others comes after them, so a rerun can finish."""

    store: Store
    subject: ErasureSubject
    changes: dict[str, Callable[[], object]] = field(default_factory=dict)
    """The pending operations, by the URI that each deletes or rewrites."""
    model_ids: list[str] = field(default_factory=list)
    """The ids of the models to delete."""
    file_patterns: dict[str, str] = field(default_factory=FILE_PATTERNS.copy)
    """The paths that kndar writes, by top-level directory. Each companion adds its own."""
    input_uris: set[str] = field(default_factory=set)
    """The files that a dataset lists, which are never deleted."""
    retained_keys: set[str] = field(default_factory=set)
    """The keys of other drivers' tables, whose old object versions are kept."""
    unerased_messages: list[str] = field(default_factory=list)
    """Messages about what cannot be erased."""

    @cached_property
    def redactor(self) -> JsonRedactor:
        """Must not be used before `subject` has all of its files and video ids."""
        return JsonRedactor(self.subject)

    def list_files(self, directory: str, suffix: str = "") -> list[str]:
        """Return the URIs in `directory` that end with `suffix` and match `file_patterns`."""
        return self.store.list_files(directory, suffix, self.file_patterns)

    def delete_files(self, uris: Iterable[str]) -> None:
        """Plan the deletion of `uris`, except those in `input_uris`."""
        self.changes |= {
            uri: partial(filesystem.delete_file, uri) for uri in uris if uri not in self.input_uris
        }

    def delete_directory(self, directory: str, last: str = "") -> None:
        """Delete the files that kndar wrote in `directory`, and the one named `last` after the others."""
        self.delete_files(sorted(self.list_files(directory), key=lambda uri: uri == f"{directory}/{last}"))

    def write_bytes(self, uri: str, content: bytes) -> None:
        """Plan the replacement of the file at `uri` with `content`."""
        self.changes[uri] = partial(filesystem.write_bytes, uri, content)

    def redact_json(self, uri: str, transform: Callable[[JsonDocument], JsonDocument] | None = None) -> None:
        """Rewrite a JSON file if `transform`, followed by `redactor`, changes it."""
        document = artifacts.read_json(uri)
        redacted = self.redactor.redact_value(transform(document) if transform else document)
        if redacted != document:
            self.changes[uri] = partial(artifacts.write_json, uri, redacted)

    def apply_changes(self) -> None:
        """Apply `changes`, and delete the old object versions of all but the tables in `retained_keys`."""
        # After the last change only old versions name the driver, so a rerun needs this marker to resume.
        pending_marker_uri = self.store.get_uri("nightly", "erasure.json")
        if self.changes:
            artifacts.write_json(pending_marker_uri, {})
        elif not filesystem.get_file_info(pending_marker_uri):
            return
        for change in self.changes.values():
            change()
        errors = self.store.purge_versions(self.retained_keys, self.input_uris, self.file_patterns)
        self.unerased_messages += errors
        if not errors:
            filesystem.delete_file(pending_marker_uri)
