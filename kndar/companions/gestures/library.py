"""A store's fitted gestures: one JSON file, updated by compare-and-swap."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from kndar.companions.gestures.hmm import Gesture
from kndar.core.errors import InputError, KndarError
from kndar.storage import artifacts
from kndar.storage.cache_keys import compute_cache_key
from kndar.storage.layout import Store

_GESTURES_ADAPTER = TypeAdapter(tuple[Gesture, ...])


@dataclass(frozen=True)
class GestureLibrary:
    """A snapshot of the library file."""

    uri: str
    version: str | None
    """The file's version for compare-and-swap, or None if it does not exist."""
    view: str | None
    """The camera view that the gestures were trained on."""
    gestures: tuple[Gesture, ...]

    @classmethod
    def from_store(cls, store: Store) -> GestureLibrary:
        """Read the library of `store`, which is empty if the file does not exist."""
        uri = store.get_uri("gestures", "taught.json")
        document, version = artifacts.read_json_with_version(uri)
        gestures = _GESTURES_ADAPTER.validate_python(document.get("gestures", ()))
        return cls(uri, version, document.get("view"), gestures)

    @classmethod
    def read_non_empty(cls, store: Store) -> GestureLibrary:
        """Read the library of `store`. Raise `InputError` if it has no gestures."""
        library = cls.from_store(store)
        if not library.gestures:
            raise InputError(f"{store.uri}: holds no gestures; run `kndar gestures teach` first")
        return library

    @property
    def id(self) -> str:
        """The model id, which is a hash of the serialized gestures."""
        return compute_cache_key(_serialize_gestures(self.gestures))[:12]

    def replace_gestures(self, gestures: Iterable[Gesture], view: str | None) -> GestureLibrary:
        """Overwrite the file and return the new snapshot. Raise if the file has changed since it was read."""
        sorted_gestures = tuple(sorted(gestures, key=lambda gesture: gesture.class_id))
        view = view if sorted_gestures else None
        document = {"view": view, "gestures": _serialize_gestures(sorted_gestures)}
        new_version = artifacts.compare_and_swap_json(self.uri, document, self.version)
        if not new_version:
            raise KndarError(f"{self.uri}: concurrent update of the gesture library; run the command again")
        return GestureLibrary(self.uri, new_version, view, sorted_gestures)


def _serialize_gestures(gestures: tuple[Gesture, ...]) -> list[dict[str, Any]]:
    return _GESTURES_ADAPTER.dump_python(gestures, mode="json", by_alias=True)
