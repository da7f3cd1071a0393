"""Find all of one driver's data in a store, and plan its erasure."""

from collections.abc import Iterable
from functools import partial
from importlib.metadata import entry_points

from kndar.catalog.index import DatasetIndex, read_all_indexes
from kndar.catalog.model_registry import ModelRegistry
from kndar.catalog.review_log import ReviewLog
from kndar.erasure.export_deletion import delete_exports
from kndar.erasure.input_discovery import find_driver_inputs
from kndar.erasure.nightly_redaction import find_driver_names, redact_nightly_state
from kndar.erasure.plan import ErasurePlan
from kndar.erasure.run_redaction import read_run_recordings, redact_run
from kndar.erasure.subject import ErasureSubject
from kndar.migration.documents import list_nightly_states
from kndar.scorers.model_files import MODEL_FILE
from kndar.storage import artifacts, filesystem
from kndar.storage.layout import Store


def plan_erasure(store: Store, driver: str) -> ErasurePlan:
    """Return the changes that erase `driver` from `store`. Nothing is written."""
    state_uris = list_nightly_states(store)
    subject = ErasureSubject(find_driver_names(driver, map(artifacts.read_json, state_uris)))
    plan = ErasurePlan(store, subject)

    indexes = read_all_indexes(store)
    video_ids_by_index = {}
    keys_by_index = {}
    for index in indexes:
        video_ids_by_uri = find_driver_inputs(plan, index)
        subject.file_uris.update(video_ids_by_uri)
        subject.video_ids.update(video_ids_by_uri.values())
        video_ids_by_index[index] = set(video_ids_by_uri.values())
        keys_by_index[index] = index.find_derived_keys(video_ids_by_uri.keys())
    erased_keys = set[str]().union(*keys_by_index.values())
    plan.retained_keys = {key for index in indexes for key in index.entries} - erased_keys
    recordings_by_run = read_run_recordings(store)
    run_rows = [row for rows in recordings_by_run.values() for row in rows]
    subject.video_ids.update(str(row["video_id"]) for row in run_rows if subject.matches_name(row["driver"]))

    _retire_models(plan)
    plan.delete_files(uri for uri, (key, _) in store.list_keyed_files().items() if key in erased_keys)
    for index, video_ids in video_ids_by_index.items():
        _delete_review_logs(plan, index, video_ids)
    indexed_ids = [
        owner.video_id for index in indexes for owners in index.owners.values() for owner in owners
    ]
    delete_exports(plan, erased_keys, [*indexed_ids, *(row["video_id"] for row in run_rows)])
    if erased_keys:  # the checkpoints of an interrupted training do not record its drivers
        plan.delete_directory(store.get_uri("checkpoints"))
    for uri in (*store.list_files("summaries"), *store.list_files("models", "/gate.json")):
        plan.redact_json(uri)
    for model_id in plan.model_ids:
        plan.delete_directory(store.get_uri("models", model_id), last=MODEL_FILE)
    for entry_point in entry_points(group="kndar.erasers"):
        entry_point.load()(plan)
    for directory, recordings in recordings_by_run.items():
        redact_run(plan, directory, recordings, erased_keys)
    if filesystem.get_file_info(store.holdout_set_uri):
        plan.redact_json(store.holdout_set_uri)
    # A dataset's nightly state and its index have the same file name.
    video_ids_by_name = {
        filesystem.get_basename(index.uri): video_ids for index, video_ids in video_ids_by_index.items()
    }
    for uri in state_uris:
        video_ids = video_ids_by_name.get(filesystem.get_basename(uri), set())
        plan.redact_json(uri, partial(redact_nightly_state, subject, video_ids))
    plan.changes |= {
        index.uri: partial(index.remove_entries, keys) for index, keys in keys_by_index.items() if keys
    }
    if plan.changes:
        _delete_drafts(plan)
    return plan


def _retire_models(plan: ErasurePlan) -> None:
    """List the models that were trained on the driver, and remove them from the promotion history."""
    registry = ModelRegistry(plan.store)
    plan.model_ids = [
        card.id for card in registry.list_cards() if plan.subject.matches_any_name(card.drivers)
    ]
    model_ids = set(plan.model_ids)
    if model_ids.intersection(registry.read_pointer().history):
        plan.changes[plan.store.get_uri("models", "current.json")] = partial(
            registry.retire_models, model_ids
        )


def _delete_review_logs(plan: ErasurePlan, index: DatasetIndex, video_ids: Iterable[str]) -> None:
    log_uris = set(map(ReviewLog(plan.store, index.dataset_uri).get_uri, video_ids))
    plan.delete_files(uri for uri in plan.list_files("verdicts") if uri in log_uris)


def _delete_drafts(plan: ErasurePlan) -> None:
    """Delete the temporary files of killed writes, whose driver is unknown, before all other changes."""
    deletions = {
        uri: partial(filesystem.delete_file, uri)
        for directory in plan.file_patterns
        for uri in filesystem.list_file_uris(plan.store.get_uri(directory))
        if filesystem.is_temporary_file(uri)
    }
    plan.changes = deletions | plan.changes
