"""The companions' part of the plan of `kndar erase`. This module imports none of their networks."""

from functools import partial
from typing import Any

import pyarrow as pa

from kndar.companions.file_patterns import FILE_PATTERNS
from kndar.companions.gestures.library import GestureLibrary
from kndar.core.names import normalize_name
from kndar.erasure.plan import ErasurePlan
from kndar.migration.gaze_cards import upgrade_gaze_card
from kndar.storage import artifacts, filesystem


def erase_from_companions(plan: ErasurePlan) -> None:
    """Add to `plan` the companions' models, enrolments and results that contain its subject."""
    plan.file_patterns |= FILE_PATTERNS
    _erase_gestures(plan)
    _erase_identity(plan)
    _erase_gaze(plan)


def _erase_gestures(plan: ErasurePlan) -> None:
    library = GestureLibrary.from_store(plan.store)
    erased_gestures = [
        gesture for gesture in library.gestures if plan.subject.matches_any_name(gesture.drivers)
    ]
    if erased_gestures:
        retained_gestures = [gesture for gesture in library.gestures if gesture not in erased_gestures]
        plan.changes[library.uri] = partial(library.replace_gestures, retained_gestures, library.view)
        plan.model_ids += [f"gesture {gesture.name}" for gesture in erased_gestures]


def _erase_identity(plan: ErasurePlan) -> None:
    erased_model_ids = [
        filesystem.get_basename(filesystem.get_parent_uri(uri))
        for uri in plan.list_files("identity", "/model.safetensors")
        if plan.subject.matches_any_name(_read_card(uri)["drivers"])
    ]
    _retire_models(plan, "identity", erased_model_ids)
    for uri in plan.list_files("identity", ".parquet"):
        table, metadata = artifacts.read_table(uri)
        if plan.subject.matches_name(metadata.get("name")):
            plan.delete_files([uri])
            continue
        retained_rows = plan.redactor.redact_value(table.to_pylist())
        if len(retained_rows) < len(table):
            redacted_table = pa.Table.from_pylist(retained_rows, table.schema)
            plan.changes[uri] = partial(artifacts.write_table, uri, redacted_table)
    for model_id in erased_model_ids:
        plan.delete_directory(plan.store.get_uri("identity", model_id), last="model.safetensors")


def _erase_gaze(plan: ErasurePlan) -> None:
    """Delete the models and evaluations that contain the subject, and report those with unnamed people."""
    subject_names = set(map(normalize_name, plan.subject.names))

    def contains_subject(uri: str, document: dict[str, Any]) -> bool:
        people = document["people"]
        if not subject_names.isdisjoint(people):
            return True
        if None in people:
            plan.unerased_messages.append(
                f"{uri}: uses images with no driver name; delete it if they show this driver"
            )
        return False

    erased_model_uris = [
        uri
        for uri in plan.list_files("gaze", ".safetensors")
        if contains_subject(uri, upgrade_gaze_card(_read_card(uri)))
    ]
    erased_model_ids = [
        filesystem.get_basename(uri).removesuffix(".safetensors") for uri in erased_model_uris
    ]
    _retire_models(plan, "gaze", erased_model_ids)
    plan.delete_files(erased_model_uris)
    for uri in plan.list_files("gaze", "/metrics.json"):
        if contains_subject(filesystem.get_parent_uri(uri), artifacts.read_json(uri)):
            plan.delete_directory(filesystem.get_parent_uri(uri), last="metrics.json")


def _read_card(uri: str) -> dict[str, Any]:
    return artifacts.parse_safetensors_metadata(uri, filesystem.read_bytes(uri))


def _retire_models(plan: ErasurePlan, companion: str, model_ids: list[str]) -> None:
    """Report `model_ids` as erased, and delete the current-model pointer if it names one of them."""
    plan.model_ids += [f"{companion} model {model_id}" for model_id in model_ids]
    pointer_uri = plan.store.get_uri(companion, "current.json")
    pointer, _ = artifacts.read_json_with_version(pointer_uri)
    if pointer.get("model") in model_ids:
        plan.delete_files([pointer_uri])
