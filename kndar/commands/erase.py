"""The erase command."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from kndar.catalog.model_registry import ModelRegistry
from kndar.config import DEFAULT_SETTINGS, Settings
from kndar.core.errors import InputError
from kndar.core.results import Result
from kndar.erasure.discovery import plan_erasure
from kndar.migration.upgrade import open_store
from kndar.storage import filesystem
from kndar.storage.lease import Lease


@dataclass(frozen=True)
class Erasure(Result):
    """The result of `erase`. If `deleted` is false, it is a dry run."""

    deleted: bool
    files: list[str]
    """The files that are deleted, or rewritten without the driver."""
    models: list[str]
    """The models that were trained on the driver, and are deleted."""
    model: str | None
    """The id of the current trained model, if there is one."""
    remaining: list[str]
    """One message for each copy of the driver's data that this command cannot erase."""

    def to_display_fields(self) -> dict[str, Any]:
        status = "were erased or rewritten" if self.deleted else "would be erased or rewritten with --delete"
        summary = f"{len(self.files)} files {status}. Models among them: {len(self.models)}."
        lines = [*self.files, summary] if self.files else ["The store has no data of this driver."]
        return {
            "current_model": self.model or "none",
            "lines": lines + [f"NOT ERASED: {text}" for text in self.remaining],
        }


def erase(
    driver: str, *, out: filesystem.Location, delete: bool = False, settings: Settings = DEFAULT_SETTINGS
) -> Erasure:
    """List, or erase, a store's data of one driver, and the models that were trained on them."""
    if not driver.strip():
        raise InputError("the driver's name is empty")
    store = open_store(out, create=False)
    with Lease(store, settings.nightly.lease_s) if delete else nullcontext():
        plan = plan_erasure(store, driver)
        if delete:
            plan.apply_changes()
    return Erasure(
        deleted=delete,
        files=list(plan.changes),
        models=plan.model_ids,
        model=ModelRegistry(store).read_pointer().trained_id,
        remaining=plan.unerased_messages,
    )
