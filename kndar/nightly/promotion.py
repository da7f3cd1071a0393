"""The gate: a holdout set that nightly models are not trained on, and the rule for promoting a challenger."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, TypedDict

from kndar.catalog.model_registry import ModelRegistry
from kndar.config import NightlySettings
from kndar.datasets.dataset import Recording, normalize_driver_name
from kndar.nightly.state import NightlyState
from kndar.scorers.model import ModelCard
from kndar.storage import artifacts
from kndar.storage.cache_keys import compute_cache_key

# With fewer labelled drivers, trips are held out. With fewer trips too, there is no holdout set.
MIN_POPULATION = 3


class GateScores(TypedDict):
    """One model's scores on the holdout set, as the JSON of `nightly` gives them."""

    overlap: float
    false_events: int
    false_events_per_hour: float | None
    model: str | None
    drivers: list[str]
    report: str


class PromotionDecision(NamedTuple):
    """Whether the challenger becomes the current model, and the explanation for the user."""

    promote: bool
    reason: str


class HoldoutSet(NamedTuple):
    """The labelled recordings that a challenger is evaluated on, and is not trained on."""

    recordings: list[Recording]
    by_trip: bool
    """True if single trips are held out, and not whole drivers."""

    def list_unseen_recordings(self, card: ModelCard, state: NightlyState) -> list[Recording]:
        """Return the held-out recordings that are also held out from the model of `card`."""
        if self.by_trip:
            return [recording for recording in self.recordings if str(recording.video_id) not in card.data]
        training_drivers = state.get_training_driver_keys(card)
        return [
            recording
            for recording in self.recordings
            if normalize_driver_name(recording.driver) not in training_drivers
        ]


def update_holdout_set(
    registry: ModelRegistry, state: NightlyState, labelled: Sequence[Recording], fraction: float
) -> HoldoutSet:
    """Resize the holdout set to `fraction` of the labelled drivers or, in a small fleet, of the trips."""
    cards = registry.list_cards()
    document, _ = artifacts.read_json_with_version(registry.store.holdout_set_uri)
    stored_names = {state.get_current_name(name) for name in document.get("drivers", ())}
    drivers = {
        normalize_driver_name(recording.driver): recording.driver
        for recording in labelled
        if recording.labels
    }
    members = set(map(normalize_driver_name, stored_names))
    if len(drivers) >= MIN_POPULATION:
        training_drivers = {key for card in cards for key in state.get_training_driver_keys(card)}
        members = _resize_holdout(members, drivers, training_drivers, fraction)
    elif drivers.keys() <= members:  # no training driver would remain
        members -= drivers.keys()
    names = {normalize_driver_name(name): name for name in stored_names} | drivers
    artifacts.write_json(
        registry.store.holdout_set_uri, {"drivers": sorted(names[member] for member in members)}
    )
    if members & drivers.keys():
        held_out = [recording for recording in labelled if normalize_driver_name(recording.driver) in members]
        return HoldoutSet(held_out, by_trip=False)

    trips = {str(recording.video_id) for recording in labelled if recording.labels}
    if len(trips) >= MIN_POPULATION:
        training_trips = {video_id for card in cards for video_id in card.data}
        state.holdout_video_ids = sorted(
            _resize_holdout(set(state.holdout_video_ids), trips, training_trips, fraction)
        )
    else:
        state.holdout_video_ids = []
    held_out = [recording for recording in labelled if str(recording.video_id) in state.holdout_video_ids]
    return HoldoutSet(held_out, by_trip=True)


def _resize_holdout(
    members: set[str], population: Collection[str], trained_on: Collection[str], fraction: float
) -> set[str]:
    """Return `members`, grown towards `fraction` of `population` and limited to half of it.

    Names in `trained_on` are added only if the holdout set would otherwise be empty.
    """
    target_count = max(1, round(fraction * len(population)))
    # Ordering by hash makes the selection independent of names and of arrival times.
    ordered = sorted(population, key=lambda name: (name in trained_on, compute_cache_key(name)))
    present_members = [name for name in ordered if name in members]
    if 2 * len(present_members) > len(population):
        return members - set(present_members[target_count:])
    candidates = [name for name in ordered if name not in members and name not in trained_on]
    unseen_count = sum(name not in trained_on for name in present_members)
    capacity = len(population) // 2 - len(present_members)
    added = candidates[: min(max(0, target_count - unseen_count), capacity)]
    if not added and not present_members:
        added = ordered[:target_count]
    return members.union(added)


def decide_promotion(
    challenger: GateScores, incumbent: GateScores, settings: NightlySettings
) -> PromotionDecision:
    """Promote `challenger` unless its overlap or false event rate is outside the limits of `settings`."""
    overlap = challenger["overlap"]
    incumbent_overlap = incumbent["overlap"]
    comparison = f"the challenger's overlap is {overlap:.3f}, and the incumbent's {incumbent_overlap:.3f}"
    if overlap < settings.min_overlap and overlap <= incumbent_overlap:
        reason = f"{comparison}: it is below the floor of {settings.min_overlap}, and no better"
        return PromotionDecision(promote=False, reason=reason)
    if overlap < incumbent_overlap - settings.overlap_margin:
        return PromotionDecision(promote=False, reason=f"{comparison}: it is worse")
    rate = challenger["false_events_per_hour"] or 0
    incumbent_rate = incumbent["false_events_per_hour"] or 0
    # On a short holdout set one event is a large rate, so one extra event is always tolerated.
    extra_event_count = challenger["false_events"] - incumbent["false_events"]
    if rate > incumbent_rate + settings.false_events_margin and extra_event_count > 1:
        reason = f"{comparison}, but it has {rate:.1f} false events an hour against {incumbent_rate:.1f}"
        return PromotionDecision(promote=False, reason=reason)
    return PromotionDecision(promote=True, reason=comparison)
