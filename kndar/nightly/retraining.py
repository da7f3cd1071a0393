"""A night's retraining: fit a challenger if its inputs have changed, and promote it if it passes the gate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kndar.catalog.model_registry import ConcurrentUpdateError, ModelPointer, ModelRegistry
from kndar.config import NightlySettings, Settings
from kndar.core.errors import KndarError, StorageError
from kndar.core.spans import WHOLE_RECORDING
from kndar.datasets.dataset import Dataset, Recording
from kndar.nightly.promotion import (
    GateScores,
    HoldoutSet,
    PromotionDecision,
    decide_promotion,
    update_holdout_set,
)
from kndar.nightly.state import NightlyState, compute_labelled_version
from kndar.pipeline.context import Context
from kndar.pipeline.dataset_loading import require_labels
from kndar.pipeline.diagnostics import NO_DIAGNOSTICS, Diagnostics
from kndar.pipeline.planning.models import select_incumbent
from kndar.pipeline.planning.run_mode import RunMode
from kndar.pipeline.predict import predict_dataset
from kndar.pipeline.train import prepare_training, train_model
from kndar.scorers.lineage import compute_lineage, find_changed_plugins
from kndar.scorers.model import Model
from kndar.scorers.trained_model import TrainedModel
from kndar.storage.lease import Lease

NO_GATE_DECISION = PromotionDecision(
    promote=False, reason="there is no valid gate: it needs 3 labelled trips with a visible driver"
)

RetrainingAction = Literal["unchanged", "kept", "promoted"]


@dataclass(frozen=True)
class RetrainingResult:
    """The outcome of retraining. `action` is `kept` if the challenger lost or could not be trained."""

    action: RetrainingAction
    reason: str
    challenger_id: str | None = None
    gate_scores: dict[str, GateScores] | None = None
    """The scores of the `challenger` and of the `incumbent`."""
    error: str | None = None
    diagnostics: Diagnostics = NO_DIAGNOSTICS


class Retrainer:
    """Runs once, for one night. It updates `state`."""

    def __init__(self, context: Context, lease: Lease, dataset: Dataset, state: NightlyState) -> None:
        self._context = context
        self._lease = lease
        self._dataset = dataset
        self._state = state
        self._registry = ModelRegistry(context.store)
        self._gate_scores: dict[str, GateScores] = {}
        self._diagnostics = NO_DIAGNOSTICS

    def retrain_if_changed(self, labelled: Sequence[Recording]) -> RetrainingResult:
        """Retrain on `labelled` if an input has changed. A failure is returned, so prediction continues."""
        retirement = self._retire_withdrawn_models()
        result = self._retrain_if_outdated(labelled, was_retired=retirement is not None)
        reason = f"{retirement}; {result.reason}" if retirement else result.reason
        return replace(result, reason=reason, diagnostics=self._diagnostics)

    def _retire_withdrawn_models(self) -> str | None:
        """If the current model has a withdrawn driver, retire all such models, and return a message."""
        model_id = self._registry.read_pointer().trained_id
        drivers = self._state.list_withdrawn_drivers(self._registry.load_card(model_id)) if model_id else []
        if not drivers:
            return None
        self._lease.renew_or_raise()
        cards = self._registry.list_cards()
        self._registry.retire_models([card.id for card in cards if self._state.list_withdrawn_drivers(card)])
        return f"model {model_id} is retired, as it was trained on withdrawn drivers ({', '.join(drivers)})"

    def _retrain_if_outdated(self, labelled: Sequence[Recording], *, was_retired: bool) -> RetrainingResult:
        dataset = self._dataset
        state = self._state
        settings = self._context.settings
        pointer = self._registry.read_pointer()
        incumbent = select_incumbent(self._registry, pointer.current_id, dataset)
        if isinstance(incumbent, TrainedModel):
            incumbent.check_classes(dataset, is_training_dataset=True)
        elif not dataset.has_video:
            require_labels(dataset)

        data_version = compute_labelled_version(labelled, dataset, settings)
        lineage = compute_lineage(dataset, settings)
        is_unchanged = (
            data_version == state.labelled_version
            and not find_changed_plugins(state.plugin_versions, lineage.versions)
            and not find_changed_plugins(state.weight_digests, lineage.parameters)
        )
        if isinstance(incumbent, TrainedModel):
            has_labels = bool(labelled)
        else:
            has_labels = bool(dataset.labels)
            # A retired model must be replaced, and so must one that cannot be evaluated.
            is_unchanged = is_unchanged and incumbent is not None and not was_retired
        if not has_labels:
            return RetrainingResult("unchanged", "nothing is labelled")
        if is_unchanged:
            return RetrainingResult("unchanged", "the labelled data and the settings are unchanged")

        try:
            result = self._train_and_gate_challenger(incumbent, pointer, labelled)
        except StorageError:
            raise
        except KndarError as error:
            return RetrainingResult("kept", "retraining failed", error=f"retraining failed: {error}")
        # The state is written now, so that a rollback holds even if the rest of the night fails.
        state.labelled_version = data_version
        state.plugin_versions = lineage.versions
        state.weight_digests = lineage.parameters
        self._lease.renew_or_raise()
        state.write(self._context.store, dataset)
        return result

    def _train_and_gate_challenger(
        self, incumbent: Model | None, pointer: ModelPointer, labelled: Sequence[Recording]
    ) -> RetrainingResult:
        """Train a challenger without the holdout set, and promote it if it is at least as good."""
        settings = self._context.settings
        holdout = update_holdout_set(self._registry, self._state, labelled, settings.nightly.gate_share)
        held_out_ids = {recording.video_id for recording in holdout.recordings}
        training = self._dataset.select_recordings(
            recording for recording in labelled if recording.video_id not in held_out_ids
        )
        require_labels(training)
        challenger = self._train_model(training, settings)
        if isinstance(incumbent, TrainedModel):
            decision = self._compare_with_trained(challenger, incumbent, holdout, training)
        else:
            decision = self._compare_with_untrained(challenger, incumbent, holdout)
        if decision.promote:
            if incumbent and not pointer.history:  # so that a rollback returns to it
                pointer = pointer._replace(history=(pointer.current_id,))
            self._lease.renew_or_raise()
            try:
                self._registry.promote_model(challenger.card.id, pointer)
            except ConcurrentUpdateError as error:
                decision = PromotionDecision(promote=False, reason=str(error))
        reason = decision.reason
        if holdout.by_trip and self._gate_scores:
            reason += ", on held-out trips of training drivers"
        action: RetrainingAction = "promoted" if decision.promote else "kept"
        return RetrainingResult(action, reason, challenger.card.id, self._gate_scores or None)

    def _compare_with_untrained(
        self, challenger: TrainedModel, incumbent: Model | None, holdout: HoldoutSet
    ) -> PromotionDecision:
        """Compare with the zero-shot model. `incumbent` is None if that cannot be evaluated."""
        scores = self._evaluate_challenger(challenger, holdout.recordings, by_trip=holdout.by_trip)
        if incumbent:
            if not scores:
                return NO_GATE_DECISION
            incumbent_scores = self._evaluate_model("incumbent", incumbent, holdout.recordings)
            if incumbent_scores:
                return decide_promotion(scores, incumbent_scores, self._get_thresholds(holdout.recordings))
        overlap_suffix = f", and its overlap is {scores['overlap']:.3f}" if scores else ""
        return PromotionDecision(promote=True, reason=f"there is no other model{overlap_suffix}")

    def _compare_with_trained(
        self, challenger: TrainedModel, incumbent: TrainedModel, holdout: HoldoutSet, training: Dataset
    ) -> PromotionDecision:
        card = incumbent.card
        if card.id == challenger.card.id:
            reason = "only the gate's data changed, so the challenger is the incumbent"
            return PromotionDecision(promote=False, reason=reason)
        unseen = holdout.list_unseen_recordings(card, self._state)
        has_unseen_labels = any(recording.labels for recording in unseen)
        recordings = unseen if has_unseen_labels else holdout.recordings
        scores = self._evaluate_challenger(challenger, recordings, by_trip=holdout.by_trip)
        current_weights = compute_lineage(self._dataset, Settings.from_flat(card.settings)).parameters
        if find_changed_plugins(card.lineage.parameters, current_weights):
            reason = "the weights that the incumbent was trained with have been replaced"
            return PromotionDecision(promote=True, reason=reason)
        if not scores:
            return NO_GATE_DECISION

        reason_suffix = ""
        if not has_unseen_labels:
            # The incumbent was trained on the whole holdout set, so it is refitted to the rest of its data.
            refit_dataset = training.select_recordings(
                recording for recording in training.recordings if str(recording.video_id) in card.data
            )
            if not refit_dataset.labels:
                reason = "none of the incumbent's training recordings remains outside the gate"
                return PromotionDecision(promote=True, reason=reason)
            settings = incumbent.merge_settings(self._context.settings, strict=False)
            incumbent = self._train_model(refit_dataset, settings.override_values(card.settings))
            reason_suffix = " (refitted without the gate, which it was trained on)"
        incumbent_scores = self._evaluate_model("incumbent", incumbent, recordings)
        if not incumbent_scores:
            return PromotionDecision(promote=True, reason="the incumbent can score no recording of the gate")
        decision = decide_promotion(scores, incumbent_scores, self._get_thresholds(recordings))
        return decision._replace(reason=decision.reason + reason_suffix)

    def _get_thresholds(self, recordings: Sequence[Recording]) -> NightlySettings:
        """Return the settings of the gate, with no floor if `recordings` are labelled only by reviews.

        Reviews start with the hardest events, so an absolute score on them is not meaningful.
        """
        settings = self._context.settings.nightly
        if all(
            recording.review_decisions and recording.covered_spans != WHOLE_RECORDING
            for recording in recordings
        ):
            return settings.model_copy(update={"min_overlap": 0})
        return settings

    def _train_model(self, dataset: Dataset, settings: Settings) -> TrainedModel:
        context = replace(self._context, settings=settings)
        inputs = prepare_training(context, dataset)
        self._diagnostics += Diagnostics(inputs.recordings)
        return train_model(context, inputs)

    def _evaluate_challenger(
        self, challenger: TrainedModel, recordings: Sequence[Recording], *, by_trip: bool
    ) -> GateScores | None:
        scores = self._evaluate_model("challenger", challenger, recordings)
        if scores:
            self._registry.write_gate_scores(challenger.card.id, {**scores, "by_trip": by_trip})
        return scores

    def _evaluate_model(self, role: str, model: Model, recordings: Sequence[Recording]) -> GateScores | None:
        """Return the scores of `model` on `recordings`, or None if it can score no label there."""
        if not any(recording.labels for recording in recordings):
            return None
        outcome = predict_dataset(
            self._context, self._dataset.select_recordings(recordings), model, RunMode.GATE
        )
        # Only extraction errors are reported: a stream that one model rejects is not a bad input.
        self._diagnostics += Diagnostics(outcome.diagnostics.recordings)
        prediction = outcome.prediction
        if not prediction.metrics or len(prediction.unobserved) == len(recordings):
            return None
        self._gate_scores[role] = GateScores(
            overlap=prediction.metrics["overlap"],
            false_events=prediction.metrics["false_events"],
            false_events_per_hour=prediction.metrics["false_events_per_hour"],
            model=prediction.model,
            drivers=sorted({recording.driver for recording in recordings}),
            report=prediction.report,
        )
        return self._gate_scores[role]
