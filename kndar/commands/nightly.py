"""The nightly command: retrain if the labelled data has changed, and publish the new recordings."""

import copy
from dataclasses import dataclass
from typing import Any

from kndar.catalog.index import DatasetIndex
from kndar.catalog.model_registry import ModelRegistry
from kndar.config import DEFAULT_SETTINGS, Settings
from kndar.core.results import JobResult
from kndar.datasets.dataset import Dataset
from kndar.nightly.incremental_prediction import (
    list_failed_recordings,
    needs_rescoring,
    publish_night,
    retry_failed_recordings,
)
from kndar.nightly.promotion import GateScores
from kndar.nightly.retraining import Retrainer
from kndar.nightly.state import NightlyState
from kndar.pipeline.dataset_loading import open_dataset
from kndar.pipeline.diagnostics import NO_DIAGNOSTICS
from kndar.pipeline.lifecycle import finalize_result, open_context
from kndar.pipeline.planning.models import select_model
from kndar.pipeline.publishing.run_writer import Prediction
from kndar.storage.filesystem import Location
from kndar.storage.lease import Lease

# The JSON has these keys, as null, even if the night published no run.
RUN_KEYS = ("run", "submission", "events", "recordings", "report", "metrics")


@dataclass(frozen=True, kw_only=True)
class Night(JobResult):
    """The result of `nightly`. `predicted`, `waiting` and `removed` are counts of recordings."""

    action: str
    reason: str
    model: str | None
    """The id of the current model, or None if the store has no model that can read the dataset."""
    challenger: str | None
    gate: dict[str, GateScores] | None
    """The scores of the `challenger` and of the `incumbent`."""
    predicted: int
    waiting: int
    removed: int
    prediction: Prediction | None
    """The run of the new recordings and of those with new review decisions, if there were any."""
    rates_uri: str | None
    """The rates of the whole dataset, with its review decisions to date."""

    def as_json(self) -> dict[str, Any]:
        fields = super().as_json()
        del fields["prediction"]
        run_fields = self.prediction.as_json() if self.prediction else dict.fromkeys(RUN_KEYS)
        return run_fields | fields


def nightly(
    dataset: Location,
    *,
    out: Location,
    backfill: bool = False,
    allow_removals: bool = False,
    settings: Settings = DEFAULT_SETTINGS,
) -> Night:
    """Retrain if labels changed, promote the result if it passes the gate, and predict what is new."""
    with open_context(out, settings) as context, Lease(context.store, settings.nightly.lease_s) as lease:
        store = context.store
        registry = ModelRegistry(store)
        former_class_ids = {class_id for card in registry.list_cards() for class_id in card.classes.names}
        loaded = open_dataset(dataset, settings, out, former_class_ids=former_class_ids)
        state = NightlyState.read(store, loaded)
        initial_state = copy.deepcopy(state)
        loaded = state.restore_driver_spellings(loaded)
        loaded = DatasetIndex(store, loaded.uri).restore_expired_sources(loaded)
        max_removed_fraction = 1 if allow_removals else settings.nightly.max_removed_share
        removed_ids = state.sync_recordings(loaded, max_removed_fraction)
        grace_hours = settings.nightly.grace_hours
        ready = [recording for recording in loaded.recordings if not state.is_waiting(recording, grace_hours)]

        failed = list_failed_recordings(state, ready)
        if failed and _get_usable_model_id(registry, loaded):
            retry_failed_recordings(
                context, loaded.select_recordings(failed), state, select_model(store, loaded)
            )

        labelled = [recording for recording in ready if recording.covered_spans]
        retraining = Retrainer(context, lease, loaded, state).retrain_if_changed(labelled)

        new_recordings = []
        prediction = None
        diagnostics = NO_DIAGNOSTICS
        model_id = _get_usable_model_id(registry, loaded)
        if model_id:
            new_recordings = [
                recording
                for recording in ready
                if backfill or state.is_new(recording) or needs_rescoring(state, recording, model_id)
            ]
            prediction, diagnostics = publish_night(context, loaded, new_recordings, state, model_id)

        if state != initial_state:
            lease.renew_or_raise()
            state.write(store, loaded)
        night = Night(
            action=retraining.action,
            reason=retraining.reason,
            model=model_id,
            challenger=retraining.challenger_id,
            gate=retraining.gate_scores,
            predicted=len(new_recordings),
            waiting=len(loaded.recordings) - len(ready),
            removed=len(removed_ids),
            prediction=prediction,
            rates_uri=store.get_uri(state.rates_path) if state.rates_path else None,
            error=retraining.error or (prediction.error if prediction else None),
        )
        return finalize_result(context, night, retraining.diagnostics + diagnostics)


def _get_usable_model_id(registry: ModelRegistry, dataset: Dataset) -> str | None:
    """Return the id of the current model, unless that is the zero-shot one and `dataset` has no video."""
    pointer = registry.read_pointer()
    return pointer.current_id if dataset.has_video else pointer.trained_id
