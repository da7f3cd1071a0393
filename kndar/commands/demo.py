"""The demo command."""

import logging
from dataclasses import dataclass

from kndar.commands.train import train_and_promote
from kndar.config import DEFAULT_SETTINGS, Settings
from kndar.demo.generator import draw_video, prepare_demo
from kndar.pipeline.dataset_loading import open_dataset
from kndar.pipeline.lifecycle import finalize_result, open_context
from kndar.pipeline.predict import predict_dataset
from kndar.pipeline.publishing.run_writer import Prediction
from kndar.storage.filesystem import Location

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DemoResult(Prediction):
    """The result of `demo`. `data` marks its metrics as those of synthetic video."""

    data: str = "synthetic"


def demo(*, out: Location = "kndar-demo", settings: Settings = DEFAULT_SETTINGS) -> DemoResult:
    """Draw four synthetic drivers, train on three and predict the fourth."""
    log.info("The demo's drivers are synthetic: drawn figures, tracked by the real networks.")
    with open_context(out, settings) as context:
        train_uri = context.store.get_uri("demo", "train")
        test_uri = context.store.get_uri("demo", "test")
        context.cluster.map(draw_video, prepare_demo(train_uri, test_uri), "Drawing drivers")
        model, training_diagnostics = train_and_promote(context, open_dataset(train_uri, settings, out))
        outcome = predict_dataset(context, open_dataset(test_uri, settings, out), model)
        result = DemoResult(**vars(outcome.prediction))
        return finalize_result(context, result, training_diagnostics + outcome.diagnostics)
