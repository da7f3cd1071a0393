"""The predict command, and `run`, which trains first."""

from kndar.catalog.publications import Publications
from kndar.commands.train import train_and_promote
from kndar.config import DEFAULT_SETTINGS, Settings
from kndar.datasets.selection import ALL_RECORDINGS, Selection
from kndar.pipeline.dataset_loading import open_dataset
from kndar.pipeline.lifecycle import finalize_result, open_context
from kndar.pipeline.planning.models import select_model
from kndar.pipeline.predict import predict_dataset
from kndar.pipeline.publishing.run_writer import Prediction
from kndar.storage.filesystem import Location


def predict(
    dataset: Location,
    *,
    out: Location,
    model: str | None = None,
    labels: Location | None = None,
    selection: Selection = ALL_RECORDINGS,
    settings: Settings = DEFAULT_SETTINGS,
) -> Prediction:
    """Detect and publish events, with the model whose id is `model` or by default the current one."""
    loaded = selection.apply_to(open_dataset(dataset, settings, out, labels=labels))
    with open_context(out, settings) as context:
        outcome = predict_dataset(context, loaded, select_model(context.store, loaded, model))
        Publications(context.store, loaded).record_run(loaded.recordings, outcome.prediction.directory)
        return finalize_result(context, outcome.prediction, outcome.diagnostics)


def run(
    train: Location,
    test: Location,
    *,
    out: Location,
    labels: Location | None = None,
    settings: Settings = DEFAULT_SETTINGS,
) -> Prediction:
    """Train on the dataset `train`, to which `labels` belong, and predict the dataset `test`."""
    train_dataset = open_dataset(train, settings, out, labels=labels, for_training=True)
    test_dataset = open_dataset(test, settings, out)
    with open_context(out, settings) as context:
        model, training_diagnostics = train_and_promote(context, train_dataset)
        outcome = predict_dataset(context, test_dataset, model)
        publications = Publications(context.store, test_dataset)
        publications.record_run(test_dataset.recordings, outcome.prediction.directory)
        return finalize_result(context, outcome.prediction, training_diagnostics + outcome.diagnostics)
