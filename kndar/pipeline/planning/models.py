"""Select the model for each role. Other code sees only the `Model` interface."""

import logging

from kndar.catalog.model_registry import ModelRegistry
from kndar.config import Settings
from kndar.core.errors import InputError
from kndar.datasets.classes import Classes
from kndar.datasets.dataset import Dataset
from kndar.features.selection import FeatureRequest
from kndar.pipeline.records import ModelRole
from kndar.scorers.model import BUILTIN_MODEL_ID, Model, ModelPlan
from kndar.storage.layout import Store
from kndar.zero_shot.model import ZeroShotModel

log = logging.getLogger(__name__)


def select_model(store: Store, dataset: Dataset, model_id: str | None = None) -> Model:
    """Return the model whose id starts with `model_id`, or by default the store's current model."""
    registry = ModelRegistry(store)
    selected_id = model_id or registry.read_pointer().current_id
    if selected_id.lower() != BUILTIN_MODEL_ID:
        return registry.load_model(selected_id)
    if dataset.has_video:
        return ZeroShotModel()
    if model_id:
        raise InputError(f"{dataset.uri}: has no video, and the starter reads nothing else")
    raise InputError(f"{store.uri}: holds no model yet; run `kndar train` first")


def select_incumbent(registry: ModelRegistry, model_id: str, dataset: Dataset) -> Model | None:
    """Return model `model_id` if it can be evaluated on the labels of `dataset`, and otherwise None."""
    if model_id != BUILTIN_MODEL_ID:
        return registry.load_model(model_id)
    model = ZeroShotModel()
    class_ids = model.select_validated_classes(dataset.classes).names
    if _has_named_video_classes(dataset) and any(label.class_id in class_ids for label in dataset.labels):
        return model
    return None


def resolve_prior_setting(dataset: Dataset, settings: Settings) -> str:
    """Return the value of `train.prior` to train on `dataset` with. It is never `auto`."""
    requested = settings.train.prior
    if not _has_named_video_classes(dataset):
        if requested == BUILTIN_MODEL_ID:
            log.warning("train.prior has no effect, since the starter needs video and classes with names")
        return "none"
    if requested != "auto":
        return requested
    recordings = dataset.all_recordings
    reviewed_model_ids = {
        decision.model for recording in recordings for decision in recording.review_decisions
    }
    return BUILTIN_MODEL_ID if BUILTIN_MODEL_ID in reviewed_model_ids else "none"


def plan_prior(request: FeatureRequest, classes: Classes) -> dict[ModelRole, ModelPlan]:
    """Return the prior of a model of `classes` that reads `request`, if its settings ask for one."""
    if request.settings.train.prior != BUILTIN_MODEL_ID:
        return {}
    return {ModelRole.PRIOR: ZeroShotModel().plan_classes(request.dataset, request.settings, classes)}


def plan_fallbacks(primary: ModelPlan, dataset: Dataset, settings: Settings) -> dict[ModelRole, ModelPlan]:
    """Return the fallbacks that can detect any of the classes of `primary` in `dataset`."""
    classes = merge_class_names(dataset.classes, primary.card.classes)
    models = {
        ModelRole.FALLBACK: ZeroShotModel(),
        ModelRole.MIRRORED_FALLBACK: ZeroShotModel(reports_sides=False),
    }
    plans = {}
    for role, model in models.items():
        validated_classes = model.select_validated_classes(classes)
        if validated_classes.names:
            plans[role] = model.plan_classes(dataset, settings, validated_classes)
    return plans


def merge_class_names(dataset_classes: Classes, model_classes: Classes) -> Classes:
    """Return the classes of both. The model decides whether id 0 is an action, and declared names win."""
    names = {class_id: name for class_id, name in dataset_classes.names.items() if class_id != 0}
    names.update(model_classes.names)
    if dataset_classes.declared:
        names.update({key: name for key, name in dataset_classes.names.items() if key in names})
    return Classes(dict(sorted(names.items())), declared=dataset_classes.declared or model_classes.declared)


def _has_named_video_classes(dataset: Dataset) -> bool:
    """Return whether `dataset` has what the zero-shot model needs: video, and classes with names."""
    return dataset.classes.declared and dataset.has_video
