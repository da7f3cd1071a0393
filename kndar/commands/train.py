"""The train command."""

import logging
from dataclasses import dataclass

from kndar.catalog.model_registry import ModelRegistry
from kndar.config import DEFAULT_SETTINGS, Settings
from kndar.core.results import JobResult
from kndar.datasets.dataset import Dataset
from kndar.pipeline.context import Context
from kndar.pipeline.dataset_loading import open_dataset
from kndar.pipeline.diagnostics import Diagnostics
from kndar.pipeline.lifecycle import finalize_result, open_context
from kndar.pipeline.train import prepare_training, train_model
from kndar.scorers.trained_model import TrainedModel
from kndar.storage.filesystem import Location

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained(JobResult):
    """The result of `train`: the id of the model."""

    model: str


def train(
    dataset: Location, *, out: Location, labels: Location | None = None, settings: Settings = DEFAULT_SETTINGS
) -> Trained:
    """Train a model, and make it current unless `nightly` manages the store."""
    loaded = open_dataset(dataset, settings, out, labels=labels, for_training=True)
    with open_context(out, settings) as context:
        model, diagnostics = train_and_promote(context, loaded)
        return finalize_result(context, Trained(model.card.id), diagnostics)


def train_and_promote(context: Context, dataset: Dataset) -> tuple[TrainedModel, Diagnostics]:
    """Train on `dataset`, and promote the model unless `nightly` manages the store."""
    inputs = prepare_training(context, dataset)
    model = train_model(context, inputs)
    registry = ModelRegistry(context.store)
    if registry.is_managed:
        log.info(
            "`nightly` manages this store; to make the model current: kndar models promote %s", model.card.id
        )
    else:
        registry.promote_model(model.card.id)
    return model, Diagnostics(inputs.recordings)
