"""The Python API: one function for each command.

Invalid input raises `InputError`, and other failures raise `KndarError`.

>>> from kndar import api
>>> prediction = api.run("train", "test", out="store", settings=api.load_settings(["fast"]))
>>> prediction.events.to_pylist()
"""

from typing import TYPE_CHECKING

import pyarrow as pa

from kndar.commands.crossval import CrossValidation, crossval
from kndar.commands.demo import demo
from kndar.commands.doctor import Diagnosis, doctor
from kndar.commands.erase import Erasure, erase
from kndar.commands.evaluate import Evaluation, evaluate
from kndar.commands.export import Export, export
from kndar.commands.extract import Extraction, extract
from kndar.commands.inspect import Inspection, inspect
from kndar.commands.models import list_models, promote_model, roll_back_model
from kndar.commands.nightly import Night, nightly
from kndar.commands.predict import predict, run
from kndar.commands.prune import Pruning, prune
from kndar.commands.render import render
from kndar.commands.review import Review, review
from kndar.commands.train import Trained, train
from kndar.commands.weights import fetch_weights
from kndar.companions.gestures.commands import count_gestures, forget_gesture, gesture_spotter, teach_gestures
from kndar.config import Settings, load_settings
from kndar.core.errors import InputError, KndarError
from kndar.datasets.selection import Selection
from kndar.execution.submit import submit
from kndar.pipeline.publishing.run_writer import Prediction
from kndar.storage import artifacts, filesystem

# The gaze and identity commands import torch, which takes seconds, so they are imported on first access.
if TYPE_CHECKING:
    from kndar.companions.gaze.commands import evaluate_gaze, fetch_gaze_weights, predict_gaze, train_gaze
    from kndar.companions.identity.commands import (
        enrol,
        explain_identity,
        fit_identity,
        forget_person,
        identify,
    )
else:

    def __getattr__(name: str) -> object:
        if name in ("evaluate_gaze", "fetch_gaze_weights", "predict_gaze", "train_gaze"):
            from kndar.companions.gaze import commands
        elif name in ("enrol", "explain_identity", "fit_identity", "forget_person", "identify"):
            from kndar.companions.identity import commands
        else:
            raise AttributeError(f"module 'kndar.api' has no attribute {name!r}")
        return getattr(commands, name)


__all__ = [
    "CrossValidation",
    "Diagnosis",
    "Erasure",
    "Evaluation",
    "Export",
    "Extraction",
    "InputError",
    "Inspection",
    "KndarError",
    "Night",
    "Prediction",
    "Pruning",
    "Review",
    "Selection",
    "Settings",
    "Trained",
    "count_gestures",
    "crossval",
    "demo",
    "doctor",
    "enrol",
    "erase",
    "evaluate",
    "evaluate_gaze",
    "explain_identity",
    "export",
    "extract",
    "fetch_gaze_weights",
    "fetch_weights",
    "fit_identity",
    "forget_gesture",
    "forget_person",
    "gesture_spotter",
    "identify",
    "inspect",
    "list_models",
    "load_settings",
    "nightly",
    "predict",
    "predict_gaze",
    "promote_model",
    "prune",
    "read_table",
    "render",
    "review",
    "roll_back_model",
    "run",
    "submit",
    "teach_gestures",
    "train",
    "train_gaze",
]


def read_table(uri: filesystem.Location) -> pa.Table:
    """Return the table in the Parquet file at `uri`, a local path or a URI."""
    table, _metadata = artifacts.read_table(filesystem.resolve_uri(uri))
    return table
