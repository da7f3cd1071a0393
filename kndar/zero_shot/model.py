"""The zero-shot implementation of `Model`: a scorer for each view and track, and fixed decoders."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from kndar.config import DEFAULT_SETTINGS, Settings
from kndar.datasets.classes import DEFAULT_CLASSES, Classes
from kndar.datasets.dataset import Dataset
from kndar.decoding.decoder import ClassDurationModel, Decoder
from kndar.decoding.fusion import Fusion
from kndar.features.selection import FeatureRequest
from kndar.scorers.model import (
    BUILTIN_MODEL_ID,
    Calibration,
    DriverBaseline,
    Model,
    ModelCard,
    ModelPlan,
    Predictor,
)
from kndar.storage.cache_keys import CacheKeySpec, compute_cache_key
from kndar.zero_shot.actions import (
    EYES_CLOSED,
    HANDS,
    LOOKING_AWAY,
    VALIDATED_ACTIONS,
    YAWNING,
    ClassQuery,
    match_classes,
)
from kndar.zero_shot.prompts import list_prompts
from kndar.zero_shot.scorer import ZeroShotScorer
from kndar.zero_shot.view_features import FEATURE_GROUPS, list_columns

FIXED_SETTINGS = {"features.groups": FEATURE_GROUPS, "train.prior": "none"}
IGNORED_SECTIONS = ("train.", "features.", "image.")
# Shorter events are speech, blinks and glances at a mirror.
MIN_DURATIONS_S = {YAWNING: 0.8, EYES_CLOSED: 1.5, LOOKING_AWAY: 2.0}
DEFAULT_MIN_DURATION_S = 1.5
MIN_EYES_HZ = 3
DISCLAIMER = (
    "Events of the model 'starter' come from kndar's starter, which was trained on none of your data. "
    "Look at each before you act on it."
)


@dataclass(frozen=True)
class ZeroShotModel(Model):
    reports_sides: bool = True
    """False for video that may be mirrored, in which left and right cannot be trusted."""

    def request_features(self, dataset: Dataset, settings: Settings, *, strict: bool) -> FeatureRequest:
        videos = dataset.filter_sources(lambda source: source.is_video)
        return FeatureRequest(videos, settings.disable_optional_features().override_values(FIXED_SETTINGS))

    def plan_prediction(self, dataset: Dataset, settings: Settings, *, strict: bool) -> ModelPlan:
        if not dataset.classes.declared:
            dataset = _use_default_classes(dataset)
        return replace(
            self.plan_classes(dataset, settings, dataset.classes),
            notes=(DISCLAIMER, *_describe_coverage(dataset.classes)),
            ignored_settings=[
                key
                for key in settings.to_flat()
                if key.startswith(IGNORED_SECTIONS)
                and settings.get_value(key) != DEFAULT_SETTINGS.get_value(key)
            ],
            unsupported_recordings={
                recording.video_id: "has no video, and the starter reads nothing else"
                for recording in dataset.recordings
                if not any(source.is_video for source in recording.sources)
            },
        )

    def plan_classes(self, dataset: Dataset, settings: Settings, classes: Classes) -> ModelPlan:
        """Return the plan to score `classes`, which may be those of another model, in `dataset`."""
        queries = match_classes(classes)
        return ModelPlan(
            model=self,
            card=_build_card(classes, _build_decoders(queries, settings.video.sample_hz)),
            request=self.request_features(dataset, settings, strict=False),
            prompts=list_prompts(query.action for query in queries.values()),
            needs_baselines=True,
            notes=(DISCLAIMER,),
        )

    def select_validated_classes(self, classes: Classes) -> Classes:
        """Return those of `classes` for which the model's accuracy is known to be adequate."""
        names = {
            class_id: classes.names[class_id]
            for class_id, query in match_classes(classes).items()
            if query.action in VALIDATED_ACTIONS and (self.reports_sides or not query.side)
        }
        return Classes(names)

    def build_predictor(self, plan: ModelPlan, calibration: Calibration) -> Predictor:
        card = plan.card
        queries = match_classes(card.classes)
        video_settings = plan.request.settings.video
        scorers = tuple(
            ZeroShotScorer(
                title=f"{card.id}.{view} ({track})",
                columns=list_columns(view),
                class_ids=decoder.class_ids,
                sample_hz=card.sample_hz,
                content=b"",
                view=view,
                queries=tuple(queries[class_id] for class_id in decoder.class_ids),
                prompt_embeddings=calibration.prompt_embeddings,
                baseline=baseline,
                scores_eyes=not video_settings.key_frames and video_settings.sample_hz >= MIN_EYES_HZ,
                reports_sides=self.reports_sides,
            )
            for view, baseline in calibration.baselines.items()
            for track, decoder in card.decoders.items()
        )
        baselines = _serialize_baselines(calibration.baselines)
        calibration_key = compute_cache_key(ZeroShotScorer.version, queries, baselines, self.reports_sides)
        return Predictor(card, scorers, calibration_key, plan.notes)


def _use_default_classes(dataset: Dataset) -> Dataset:
    """Return `dataset` with `DEFAULT_CLASSES`, and without its labels, whose ids mean other classes."""
    recordings = (
        replace(recording, labels=(), covered_spans=(), single_track_coverage=())
        for recording in dataset.recordings
    )
    return replace(dataset.select_recordings(recordings), classes=DEFAULT_CLASSES)


def _describe_coverage(classes: Classes) -> list[str]:
    """Return a note on the classes that are not validated, and one on the validated actions not listed."""
    actions = {class_id: query.action for class_id, query in match_classes(classes).items()}
    unvalidated = [classes.names[key] for key, action in actions.items() if action not in VALIDATED_ACTIONS]
    unlisted = [action.name for action in VALIDATED_ACTIONS if action not in actions.values()]
    notes = []
    if unvalidated:
        notes.append(f"How well it finds these classes is unmeasured or poor: {', '.join(unvalidated)}.")
    if unlisted:
        notes.append(f"It also knows these, which the list of classes leaves out: {', '.join(unlisted)}.")
    return notes


def _build_card(classes: Classes, decoders: dict[str, Decoder]) -> ModelCard:
    return ModelCard(
        id=BUILTIN_MODEL_ID,
        classes=classes,
        decoders=decoders,
        created_at="",
        settings={},
        lineage=CacheKeySpec({}, {}),
        pose_sources=("video",),
        streams=(),
        drivers=(),
        data={},
        tuning_overlap=None,
        training={},
        profiles=(),
    )


def _build_decoders(queries: Mapping[int, ClassQuery], sample_hz: float) -> dict[str, Decoder]:
    durations_by_track = defaultdict(list)
    for class_id, (action, _) in queries.items():
        min_duration_s = MIN_DURATIONS_S.get(action, DEFAULT_MIN_DURATION_S)
        # An image embedding is forward-filled from its own time, so its boundaries move by half a step.
        shift_s = 0.5 / sample_hz if action.track == HANDS else 0.0
        durations = ClassDurationModel(
            class_id=class_id,
            median_length_s=2 * min_duration_s,
            log_length_std=1.0,
            start_shift_s=shift_s,
            end_shift_s=shift_s,
            min_length_s=min_duration_s,
        )
        durations_by_track[action.track].append(durations)
    return {
        track: Decoder(
            sample_hz=sample_hz,
            duration_models=tuple(durations),
            fusion=Fusion(),
            event_cost=0.8,
            background_bias=0.0,
            length_weight=0.0,
            back_to_back_cost=0.5,
            pause_costs=((0, 0),),
            whole_seconds=False,
        )
        for track, durations in durations_by_track.items()
    }


def _serialize_baselines(baselines: Mapping[str, DriverBaseline]) -> str:
    """Return the text that represents `baselines`, by view, in a cache key.

    The literals are storage format. The keys of stored probabilities, and the ids of models that have a
    prior, are derived from them, so they must not follow a rename of the class or its fields.
    """
    entries = (
        f"'{view}': Normal(measures={baseline.measures}, look={baseline.embedding})"
        for view, baseline in baselines.items()
    )
    return "{" + ", ".join(entries) + "}"
