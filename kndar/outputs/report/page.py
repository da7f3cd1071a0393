"""A run as one HTML page that needs no network: its data as JSON, and the scripts that lay it out."""

import re
from collections import Counter
from importlib import resources
from typing import Any

import jinja2

from kndar.datasets.classes import NORMAL_DRIVING
from kndar.features.base import describe_column
from kndar.outputs.rendering.drawing import BONES, SKETCH_JOINTS
from kndar.outputs.report.camera_warnings import find_camera_warnings
from kndar.outputs.report.recording_data import (
    EVENT_FIELDS,
    LABEL_FIELDS,
    serialize_earlier_recording,
    serialize_recording,
)
from kndar.outputs.run_results import RecordingResult, RunResults
from kndar.scorers.model import Predictor

TOP_FEATURE_COUNT = 8
SCRIPTS = ("dom", "widgets", "filters", "timeline", "rates", "accuracy", "training", "events", "page")
PHONE_CLASS_PATTERN = re.compile(r"phon|\b(call|text)", re.IGNORECASE)


def read_web_file(name: str) -> str:
    return (resources.files("kndar.outputs.report") / "web" / name).read_text("utf-8")


def render_page(results: RunResults) -> str:
    template = jinja2.Template(read_web_file("page.html"), autoescape=True)
    return template.render(
        data=_serialize_run(results),
        style=read_web_file("page.css"),
        script="\n".join(read_web_file(f"{name}.js") for name in SCRIPTS),
        includes_earlier_results=bool(results.earlier_results),
    )


def _serialize_run(results: RunResults) -> dict[str, Any]:
    """Return the data that the page's scripts read. Erasure rewrites it, so its keys are storage format.

    `videoIds` says how the ids were assigned, and `normal` and `phoneUse` list class ids. `setAside` has
    each recording's input errors, and `cameras` its camera warnings.
    """
    classes = results.classes
    recordings = [
        serialize_recording(result, classes, _is_scored(result, results)) for result in results.recordings
    ]
    recordings += [serialize_earlier_recording(result, classes) for result in results.earlier_results]
    warnings = [str(problem) for problem in results.dataset.problems]
    warnings += [
        f"The model had no label of {name}, so it cannot find that" for name in results.unlearned_classes
    ]
    return {
        "run": results.run,
        "dataset": results.dataset.uri,
        "models": results.model_ids,
        "videoIds": results.dataset.video_id_source,
        "classes": dict(classes.names),
        "tracks": dict(classes.tracks),
        "normal": [class_id for class_id, name in classes.names.items() if name == NORMAL_DRIVING],
        "phoneUse": [
            class_id for class_id, name in classes.names.items() if PHONE_CLASS_PATTERN.search(name)
        ],
        "bones": [
            [SKETCH_JOINTS.index(start), SKETCH_JOINTS.index(end), end.partition("_")[0]]
            for start, end in BONES
        ],
        "eventFields": EVENT_FIELDS,
        "labelFields": LABEL_FIELDS,
        "recordings": recordings,
        "metrics": results.metrics,
        "training": [curves for model in results.trained_models for curves in _serialize_training(model)],
        "setAside": [
            [str(result.recording.video_id), error]
            for result in results.recordings
            for error in result.error_messages
        ],
        "cameras": [[str(video_id), text] for video_id, text in find_camera_warnings(results.recordings)],
        "notes": results.notes,
        "problems": warnings,
    }


def _is_scored(result: RecordingResult, results: RunResults) -> bool:
    """Return whether the run's metrics include `result`."""
    if not results.metrics or not result.recording.covered_spans:
        return False
    return not result.driver_in_training or bool(results.metrics["drivers_in_training"])


def _serialize_training(model: Predictor) -> list[dict[str, Any]]:
    """Return the held-out curves and the most important features of each scorer that recorded them."""
    columns = {str(column): column for scorer in model.scorers for column in scorer.columns}
    return [
        {
            "title": f"{title} of model {model.card.id}: {history['trees']} rounds, depth {history['depth']}",
            "loss": [round(value, 4) for value in history["log_loss"]],
            "error": [round(value, 4) for value in history["error"]],
            "importances": [
                [describe_column(columns[name]), importance]
                for name, importance in Counter(history["importances"]).most_common(TOP_FEATURE_COUNT)
            ],
        }
        for title, history in model.card.training.items()
    ]
