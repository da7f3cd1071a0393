"""The commands that list a store's models, and select the current one."""

from dataclasses import dataclass
from typing import Any

from kndar.catalog.model_registry import ModelRegistry
from kndar.core.results import Result
from kndar.migration.upgrade import open_store
from kndar.storage.filesystem import Location


@dataclass(frozen=True, kw_only=True)
class ListedModel:
    """One element of `models` in the JSON of `kndar models list`."""

    id: str
    current: bool
    created_at: str
    drivers: tuple[str, ...]
    recordings: int
    tuning_overlap: float | None
    gate: dict[str, Any] | None
    settings: dict[str, Any]
    versions: dict[str, int]


@dataclass(frozen=True)
class CurrentModel(Result):
    """The id of the current model, after a promotion or a rollback."""

    model: str | None


@dataclass(frozen=True)
class ModelList(CurrentModel):
    """`model` is None if none of `models` is current."""

    models: list[ListedModel]

    def to_display_fields(self) -> dict[str, Any]:
        rows = [
            {
                "id": model.id,
                "created_at": model.created_at,
                "drivers": len(model.drivers),
                "recordings": model.recordings,
                "gate_overlap": model.gate["overlap"] if model.gate else None,
            }
            for model in reversed(self.models)
        ]
        return {"models": rows, "current_model": self.model or "none, so the starter is used"}


def list_models(*, out: Location) -> ModelList:
    """List a store's trained models, oldest first, with their data and scores."""
    registry = ModelRegistry(open_store(out, create=False))
    current_id = registry.read_pointer().trained_id
    models = [
        ListedModel(
            id=card.id,
            current=card.id == current_id,
            created_at=card.created_at,
            drivers=card.drivers,
            recordings=len(card.data),
            tuning_overlap=card.tuning_overlap,
            gate=registry.read_gate_scores(card.id),
            settings=card.settings,
            versions=card.lineage.versions,
        )
        for card in registry.list_cards()
    ]
    return ModelList(current_id, models)


def promote_model(model: str, *, out: Location) -> CurrentModel:
    """Make the model whose id is `model` the current one."""
    registry = ModelRegistry(open_store(out, create=False))
    registry.promote_model(model)
    return CurrentModel(registry.read_pointer().current_id)


def roll_back_model(*, out: Location) -> CurrentModel:
    """Make the previous model current again."""
    return CurrentModel(ModelRegistry(open_store(out, create=False)).roll_back())
