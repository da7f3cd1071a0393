"""A model that was fitted to labels, and its compatibility with another dataset."""

import difflib
import logging
from dataclasses import dataclass

from kndar.config import DEFAULT_SETTINGS, Role, Settings
from kndar.core.errors import InputError
from kndar.core.names import normalize_name
from kndar.core.types import POSE
from kndar.datasets.dataset import Dataset, DatasetLayout, normalize_driver_name
from kndar.features.selection import FeatureRequest, filter_used_sources
from kndar.scorers.base import Scorer
from kndar.scorers.lineage import compute_lineage, find_changed_plugins
from kndar.scorers.model import Calibration, Model, ModelCard, ModelPlan, Predictor

log = logging.getLogger(__name__)

# Two class names with a higher difflib ratio are treated as spellings of one class.
MIN_NAME_SIMILARITY = 0.7
BACKGROUND_CLASS_ID = 0


@dataclass(frozen=True)
class TrainedModel(Model):
    card: ModelCard
    scorers: tuple[Scorer, ...]

    def request_features(self, dataset: Dataset, settings: Settings, *, strict: bool) -> FeatureRequest:
        card = self.card
        settings = self.merge_settings(settings, strict=strict)
        if strict:
            dataset = filter_used_sources(dataset, settings)
        for stream in sorted({source.stream for source in dataset.sources} - set(card.streams)):
            # In a video directory the view names are inferred, so an unknown one is not a user's error.
            if strict and dataset.layout is not DatasetLayout.VIDEO_DIRECTORY:
                raise InputError(
                    f"{dataset.uri} has the stream {stream}, but model {card.id} was trained on "
                    f"{', '.join(map(str, card.streams))}; train again, or set dataset.views"
                )
            log.warning("Model %s was not trained on %s, which is ignored", card.id, stream)
        return FeatureRequest(dataset.filter_sources(lambda source: source.stream in card.streams), settings)

    def plan_prediction(self, dataset: Dataset, settings: Settings, *, strict: bool) -> ModelPlan:
        request = self.request_features(dataset, settings, strict=strict)
        removed_class_ids = self.check_classes(request.dataset, is_training_dataset=not strict)
        self._warn_about_pose_sources(request.dataset)
        return ModelPlan(
            model=self,
            card=self.card,
            request=request,
            removed_class_ids=removed_class_ids,
            outdated_plugins=self._check_lineage(request),
        )

    def build_predictor(self, plan: ModelPlan, calibration: Calibration) -> Predictor:
        return Predictor(self.card, self.scorers)

    def merge_settings(self, settings: Settings, *, strict: bool) -> Settings:
        """Return the training settings, overridden by the keys that the user has set in `settings`.

        A key with `Role.FIXED` keeps its training value. If `strict`, another value raises `InputError`.
        """
        trained_with = DEFAULT_SETTINGS.to_flat() | self.card.settings
        overrides = settings.to_flat(exclude_unset=True)
        overrides.pop("train.prior", None)  # scorers that were fitted with a prior are invalid without it
        for key in DEFAULT_SETTINGS.select_by_role(Role.FIXED):
            requested = overrides.pop(key, trained_with[key])
            if strict and requested != trained_with[key]:
                raise InputError(
                    f"model {self.card.id} was trained with {key}={trained_with[key]}, so it cannot predict "
                    f"with {requested}; omit that setting, or train with it"
                )
        for key, value in overrides.items():
            if isinstance(value, dict):  # a setting by view is overridden one view at a time
                overrides[key] = trained_with[key] | value
        return Settings.from_flat(self.card.settings | overrides)

    def check_classes(self, dataset: Dataset, *, is_training_dataset: bool) -> frozenset[int]:
        """Raise if the classes of `dataset` contradict the model's. Return the ids that it has removed."""
        card = self.card
        if not (card.classes.declared and dataset.classes.declared):
            return frozenset()
        trained = {class_id: normalize_name(name) for class_id, name in card.classes.names.items()}
        current = {class_id: normalize_name(name) for class_id, name in dataset.classes.names.items()}
        trained_ids = {name: class_id for class_id, name in trained.items()}
        for class_id, name in current.items():
            if name in trained_ids and name not in (trained.get(class_id), current.get(trained_ids[name])):
                raise InputError(
                    f"{dataset.uri}: {dataset.classes.names[class_id]!r} is class {class_id}, "
                    f"but in model {card.id} it is {trained_ids[name]}; "
                    "give it its original id, or run `kndar train` and `kndar models promote`"
                )
        drivers = {normalize_driver_name(recording.driver) for recording in dataset.all_recordings}
        if is_training_dataset or not drivers.isdisjoint(map(normalize_driver_name, card.drivers)):
            return frozenset(trained.keys() - current.keys() - {BACKGROUND_CLASS_ID})
        # In an unrelated dataset, some names may be spelled differently. If all differ, it is another task.
        common_ids = sorted(trained.keys() & current.keys())
        if common_ids and not any(_is_similar(trained[key], current[key]) for key in common_ids):
            class_id = common_ids[0]
            raise InputError(
                f"{dataset.uri}: class {class_id} is {dataset.classes.names[class_id]!r}, "
                f"but in model {card.id} it is {card.classes.names[class_id]!r}"
            )
        return frozenset()

    def _warn_about_pose_sources(self, dataset: Dataset) -> None:
        file_kinds = {source.kind for source in dataset.sources if source.stream.kind == POSE}
        for kind in sorted(file_kinds.difference(self.card.pose_sources)):
            log.warning(
                "Model %s was trained on %s files; %s files may come from another pose model",
                self.card.id,
                " and ".join(self.card.pose_sources),
                kind,
            )

    def _check_lineage(self, request: FeatureRequest) -> list[str]:
        """Raise if pretrained weights have changed. Return the plugins whose version has changed."""
        card = self.card
        lineage = compute_lineage(request.dataset, request.settings)
        changed_plugins = find_changed_plugins(card.lineage.parameters, lineage.parameters)
        if changed_plugins:
            raise InputError(
                f"model {card.id} was trained with other weights in the {changed_plugins[0]}; train it again"
            )
        outdated = find_changed_plugins(card.lineage.versions, lineage.versions)
        if outdated:
            names = " and ".join(outdated)
            log.warning("Model %s was trained with an older version of %s; retrain it", card.id, names)
        return outdated


def _is_similar(first_name: str, second_name: str) -> bool:
    return difflib.SequenceMatcher(None, first_name, second_name).ratio() > MIN_NAME_SIMILARITY
