"""A store's trained models, and the pointer to the current model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from kndar.core.errors import InputError, KndarError
from kndar.scorers.model import BUILTIN_MODEL_ID, ModelCard
from kndar.scorers.model_files import MODEL_FILE, load_card, load_model, save_model
from kndar.scorers.trained_model import TrainedModel
from kndar.storage import artifacts, filesystem
from kndar.storage.layout import Store


class ModelPointer(NamedTuple):
    """The content of `current.json`, which records the current model and its predecessors."""

    history: tuple[str, ...]
    """The ids of the models that have been current, oldest first."""
    version: str | None
    """The version of the pointer's file, for compare-and-swap."""

    @property
    def current_id(self) -> str:
        """The zero-shot model is current until another is promoted."""
        return self.history[-1] if self.history else BUILTIN_MODEL_ID

    @property
    def trained_id(self) -> str | None:
        """The id of the current model if it is a trained model, or None for the zero-shot model."""
        return None if self.current_id == BUILTIN_MODEL_ID else self.current_id


class ConcurrentUpdateError(KndarError):
    """Another process has moved the pointer since it was read."""


@dataclass(frozen=True)
class ModelRegistry:
    """A `model_id` parameter may be any unique prefix of an id, except in `has_model`."""

    store: Store

    @property
    def is_managed(self) -> bool:
        """Whether `nightly` decides which model is current."""
        return filesystem.get_file_info(self.store.holdout_set_uri) is not None

    def add_model(self, model: TrainedModel) -> None:
        """Save `model` in the store, without making it current."""
        save_model(self._get_uri(model.card.id), model)

    def has_model(self, model_id: str) -> bool:
        """Return whether a trained model has exactly the id `model_id`."""
        return (
            model_id.isalnum() and filesystem.get_file_info(self._get_uri(model_id, MODEL_FILE)) is not None
        )

    def load_model(self, model_id: str) -> TrainedModel:
        return load_model(self._get_uri(self._resolve_id(model_id)))

    def load_card(self, model_id: str) -> ModelCard:
        return load_card(self._get_uri(self._resolve_id(model_id)))

    def list_cards(self) -> list[ModelCard]:
        """Return the cards of all trained models, oldest first."""
        cards = (load_card(self._get_uri(model_id)) for model_id in self._list_model_ids())
        return sorted(cards, key=lambda card: card.created_at)

    def write_gate_scores(self, model_id: str, scores: Mapping[str, Any]) -> None:
        """Store a challenger's `scores` on the holdout set in its model directory."""
        artifacts.write_json(self._get_uri(model_id, "gate.json"), scores)

    def read_gate_scores(self, model_id: str) -> dict[str, Any] | None:
        """Return a model's scores from the night on which it was the challenger, if there was one."""
        uri = self._get_uri(model_id, "gate.json")
        return artifacts.read_json(uri) if filesystem.get_file_info(uri) else None

    def read_pointer(self) -> ModelPointer:
        document, version = artifacts.read_json_with_version(self._get_uri("current.json"))
        return ModelPointer(tuple(document.get("history", ())), version)

    def promote_model(self, model_id: str, expected: ModelPointer | None = None) -> None:
        """Make a model current. Raise `ConcurrentUpdateError` if the pointer has moved since `expected`."""
        pointer = expected or self.read_pointer()
        model_id = BUILTIN_MODEL_ID if model_id.lower() == BUILTIN_MODEL_ID else self._resolve_id(model_id)
        if not pointer.history or pointer.current_id != model_id:
            self._write_history((*pointer.history, model_id), pointer)

    def roll_back(self) -> str:
        """Make the previous model current again, and return its id."""
        pointer = self.read_pointer()
        history = pointer.history[:-1]
        if not history:
            raise InputError(f"{self.store.uri}: no model was current before this one")
        self._write_history(history, pointer)
        return history[-1]

    def retire_models(self, model_ids: Collection[str]) -> None:
        """Remove `model_ids` from the history. If that empties it, the newest other model becomes current."""
        pointer = self.read_pointer()
        history = tuple(model_id for model_id in pointer.history if model_id not in model_ids)
        if pointer.history and not history:
            history = tuple(card.id for card in self.list_cards() if card.id not in model_ids)[-1:]
        if history != pointer.history:
            self._write_history(history, pointer)

    def _write_history(self, history: tuple[str, ...], expected: ModelPointer) -> None:
        if not artifacts.compare_and_swap_json(
            self._get_uri("current.json"), {"history": history}, expected.version
        ):
            raise ConcurrentUpdateError(
                f"{self.store.uri}: concurrent update of the current model "
                f"(expected {expected.current_id}); run the command again"
            )

    def _get_uri(self, *parts: str) -> str:
        return self.store.get_uri("models", *parts)

    def _list_model_ids(self) -> list[str]:
        uris = self.store.list_files("models", f"/{MODEL_FILE}")
        return [filesystem.get_basename(filesystem.get_parent_uri(uri)) for uri in uris]

    def _resolve_id(self, prefix: str) -> str:
        if self.has_model(prefix):
            return prefix
        matches = [
            model_id for model_id in self._list_model_ids() if prefix and model_id.startswith(prefix.lower())
        ]
        if len(matches) != 1:
            cause = f"{prefix} could be {' or '.join(matches)}" if matches else f"holds no model {prefix}"
            raise InputError(f"{self.store.uri}: {cause}; see `kndar models list`")
        return matches[0]
