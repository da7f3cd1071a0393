"""The `gaze` commands. The field names of their results are the documented JSON fields."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from kndar.companions.gaze.annotations import read_annotations
from kndar.companions.gaze.contact_sheet import render_contact_sheet
from kndar.companions.gaze.estimator import CARD_ADAPTER, GazeEstimate, GazeEstimator, GazeModelCard
from kndar.companions.gaze.examples import GazeExample, read_example
from kndar.companions.gaze.inference import estimate_gaze_in_file
from kndar.companions.gaze.metrics import EvaluatedExample, compute_gaze_metrics
from kndar.companions.gaze.offset_regressor import GazeOffsetRegressor
from kndar.companions.gaze.preprocessing import compute_relative_head_box
from kndar.companions.gaze.settings import GazeSettings
from kndar.companions.gaze.training import fetch_depth_model, fetch_networks, train_network
from kndar.companions.learning.network_files import read_network
from kndar.companions.learning.training_loop import configure_torch
from kndar.config import DEFAULT_SETTINGS, Role, Settings
from kndar.core.arrays import Floats, nanmedian
from kndar.core.errors import InputError, KndarError
from kndar.core.results import JobResult, Result
from kndar.core.types import Box
from kndar.execution.worker_allocation import run_on_one_worker
from kndar.pipeline.context import Context
from kndar.pipeline.diagnostics import Diagnostics
from kndar.pipeline.lifecycle import finalize_result, open_context
from kndar.pipeline.skipped_inputs import SkipCode, SkippedInput
from kndar.readers.pose import BlazePose
from kndar.scorers.training_data import split_groups
from kndar.storage import artifacts, filesystem
from kndar.storage.cache_keys import compute_cache_key
from kndar.storage.filesystem import Location
from kndar.storage.layout import Store

# Part of the model id. Increment it when the same examples and settings would give another model.
STAGE_VERSION = 3
MIN_TRAINING_IMAGES = 8
DEFAULT_FOLD_COUNT = 4
MAX_HEAD_BOX_SAMPLES = 200
# The fallback for a training set in which no pose was found.
DEFAULT_RELATIVE_HEAD_BOX = (-0.35, -0.4, 0.35, 0.35)
MAX_CONTACT_SHEET_IMAGES = 24
INFERENCE_BATCH_SIZE = 32


@dataclass(frozen=True)
class GazeTrainingResult(JobResult):
    """The id and the URI of the model, and its training image count."""

    model: str
    file: str
    pictures: int


@dataclass(frozen=True)
class GazeEvaluationResult(JobResult):
    """The metrics on held-out images."""

    split: str
    """A description of how the images were held out."""
    pictures: int
    """The count of evaluated images."""
    looks: str
    """The URI of the contact sheet."""
    metrics: dict[str, Any]


@dataclass(frozen=True)
class GazePredictionResult(Result):
    """The id of the model, if one was used, and the rows of `estimate_gaze_in_file`."""

    model: str | None
    looks: list[dict[str, Any]]


class _EvaluationFold(NamedTuple):
    model_uri: str
    held_out_examples: list[GazeExample]


def fetch_gaze_weights(*, settings: Settings = DEFAULT_SETTINGS) -> None:
    """Download the pretrained networks that `train_gaze` needs."""
    fetch_networks(settings.get_section(GazeSettings))


def train_gaze(
    dataset: Location, *, out: Location, settings: Settings = DEFAULT_SETTINGS
) -> GazeTrainingResult:
    """Train on GOO-style annotations, and make the result the store's current gaze model."""
    with open_context(out, settings) as context:
        examples, diagnostics = _read_examples(context, dataset, settings)
        model_uri = _get_or_train_model(context, examples, settings)
        model_id = _get_model_id(model_uri)
        artifacts.write_json(context.store.get_uri("gaze", "current.json"), {"model": model_id})
        return finalize_result(context, GazeTrainingResult(model_id, model_uri, len(examples)), diagnostics)


def evaluate_gaze(
    dataset: Location, *, out: Location, folds: int | None = None, settings: Settings = DEFAULT_SETTINGS
) -> GazeEvaluationResult:
    """Evaluate the current model on the images that it was not trained on.

    If there are none, or if `folds` is set, cross-validate with new models.
    """
    with open_context(out, settings) as context:
        current_model_uri = None if folds else _find_current_model_uri(context.store)
        training_keys: set[str] = set()
        if current_model_uri:
            _, card_document = read_network(current_model_uri)
            card = CARD_ADAPTER.validate_python(card_document)
            settings = settings.override_values(
                {"gaze.depth": card.depth_source, "gaze.size_px": card.size_px}
            )
            training_keys = set(card.training_example_keys)
        examples, diagnostics = _read_examples(context, dataset, settings)

        new_examples = [example for example in examples if _compute_example_key(example) not in training_keys]
        if current_model_uri and new_examples:
            evaluation_folds = [_EvaluationFold(current_model_uri, new_examples)]
            split = "the current model, on pictures that it was not trained on"
        else:
            evaluation_folds, split = _train_folds(context, examples, folds or DEFAULT_FOLD_COUNT, settings)

        evaluated_examples = []
        for fold in evaluation_folds:
            evaluated_examples += _evaluate_fold(context, fold, settings)
        metrics = compute_gaze_metrics(evaluated_examples)
        contact_sheet_uri = _write_evaluation(context.store, evaluation_folds, evaluated_examples, metrics)
        result = GazeEvaluationResult(split, len(evaluated_examples), contact_sheet_uri, metrics)
        return finalize_result(context, result, diagnostics)


def predict_gaze(
    file: Location, *, out: Location | None = None, settings: Settings = DEFAULT_SETTINGS
) -> GazePredictionResult:
    """Estimate the driver's gaze angles in an image or a video, and the gaze point if there is a model."""
    uri = filesystem.resolve_uri(file)
    if not filesystem.get_file_info(uri):
        raise InputError(f"{file}: no such image or video")
    model_uri = settings.get_section(GazeSettings).model
    if not model_uri and out:
        model_uri = _find_current_model_uri(Store(filesystem.resolve_uri(out)))
    rows = estimate_gaze_in_file(settings.override_values({"gaze.model": model_uri}), uri)
    has_estimate = any(row["yaw_deg"] is not None or row["x"] is not None for row in rows)
    skip_messages = [] if has_estimate else [f"{file}: no driver's head was detected"]
    model_id = _get_model_id(model_uri) if model_uri else None
    return GazePredictionResult(model_id, rows, set_aside=skip_messages)


def _get_model_uri(store: Store, model_id: str) -> str:
    return store.get_uri("gaze", f"{model_id}.safetensors")


def _get_model_id(model_uri: str) -> str:
    return filesystem.get_basename(model_uri).removesuffix(".safetensors")


def _find_current_model_uri(store: Store) -> str | None:
    pointer, _ = artifacts.read_json_with_version(store.get_uri("gaze", "current.json"))
    return _get_model_uri(store, pointer["model"]) if pointer else None


def _read_examples(
    context: Context, location: Location, settings: Settings
) -> tuple[list[GazeExample], Diagnostics]:
    """Return the readable examples, and an error for each of the others. Raise if none is readable."""
    annotations = read_annotations(filesystem.resolve_uri(location))
    # Load the networks first, so that missing weights give one error and not one for each image.
    BlazePose.check(settings)
    fetch_depth_model(settings.get_section(GazeSettings))
    results = context.cluster.try_map(partial(read_example, settings), annotations, "Reading images")
    examples = [result for result in results if isinstance(result, GazeExample)]
    errors = [
        SkippedInput(
            code=SkipCode.FILE_UNREADABLE, message=str(result), driver=annotation.person, uri=annotation.uri
        )
        for annotation, result in zip(annotations, results, strict=True)
        if isinstance(result, KndarError)
    ]
    if not examples:
        raise InputError(f"{location}: none of its images can be read ({errors[0].message})")
    return examples, Diagnostics(errors=errors)


def _compute_example_key(example: GazeExample) -> str:
    """Return a hash of the image and the eye point, which identifies a copy of a training example."""
    return compute_cache_key(example.image_jpeg.hex(), example.annotation.eye_point.tolist())[:12]


def _list_people(examples: Sequence[GazeExample]) -> tuple[str | None, ...]:
    return tuple(dict.fromkeys(example.annotation.person for example in examples))


def _compute_model_id(examples: Sequence[GazeExample], settings: GazeSettings) -> str:
    example_hashes = []
    for example in examples:
        annotation = example.annotation
        training_inputs = [
            _compute_example_key(example),
            annotation.person,
            annotation.gaze_point.tolist(),
            annotation.head_box.tolist(),
            annotation.gazed_box.tolist(),
            (example.depth_png or b"").hex(),
        ]
        example_hashes.append(compute_cache_key(training_inputs))
    return compute_cache_key(STAGE_VERSION, example_hashes, settings.select_by_role(Role.COMPANION))[:12]


def _get_or_train_model(context: Context, examples: Sequence[GazeExample], settings: Settings) -> str:
    """Return the URI of the model for `examples` and `settings`. Train it unless it is in the store."""
    if len(examples) < MIN_TRAINING_IMAGES:
        raise InputError(
            f"a gaze model needs {MIN_TRAINING_IMAGES} training images, and there are {len(examples)}"
        )
    gaze_settings = settings.get_section(GazeSettings)
    model_uri = _get_model_uri(context.store, _compute_model_id(examples, gaze_settings))
    if not filesystem.get_file_info(model_uri):
        task = partial(_train_model, model_uri, examples, gaze_settings)
        run_on_one_worker(context.cluster, task, settings.train.device, "Training")
    return model_uri


def _train_model(
    model_uri: str, examples: Sequence[GazeExample], settings: GazeSettings, device: str, thread_count: int
) -> None:
    eye_points = [example.annotation.eye_point for example in examples]
    gaze_points = [example.annotation.gaze_point for example in examples]
    body_orientations = [example.body_orientation for example in examples]
    regressor = GazeOffsetRegressor.from_examples(eye_points, body_orientations, gaze_points)
    network, loss_history = train_network(
        examples, regressor, settings, configure_torch(device, thread_count)
    )
    mean_x_offset, mean_y_offset = np.subtract(gaze_points, eye_points).mean(axis=0).tolist()
    card = GazeModelCard(
        size_px=settings.size_px,
        depth_source=settings.depth,
        backbone_configs={
            name: backbone.config.to_dict() for name, backbone in network.get_backbones().items()
        },
        mean_offset=(mean_x_offset, mean_y_offset),
        relative_head_box=_compute_median_head_box(examples),
        training_example_keys=tuple(map(_compute_example_key, examples)),
        loss_history=loss_history,
        offset_regressor=regressor,
        uses_head_crop=network.uses_head_crop,
        people=_list_people(examples),
    )
    GazeEstimator(card, network).write_file(model_uri)


def _compute_median_head_box(examples: Sequence[GazeExample]) -> Box:
    stride = 1 + len(examples) // MAX_HEAD_BOX_SAMPLES
    boxes = np.array([compute_relative_head_box(example.decode_input()) for example in examples[::stride]])
    if np.isnan(boxes).all():
        return DEFAULT_RELATIVE_HEAD_BOX
    left, top, right, bottom = nanmedian(boxes).tolist()
    return left, top, right, bottom


def _train_folds(
    context: Context, examples: Sequence[GazeExample], fold_count: int, settings: Settings
) -> tuple[list[_EvaluationFold], str]:
    """Train a model for each fold, and describe the split, which is by person if there are enough people."""
    people = {example.annotation.person for example in examples}
    is_split_by_person = None not in people and len(people) >= fold_count
    groups = [
        str(example.annotation.person if is_split_by_person else example.annotation.filename)
        for example in examples
    ]
    evaluation_folds = []
    for held_out_groups in split_groups(groups, fold_count) or [frozenset(groups)]:
        held_out_examples = []
        training_examples = []
        for example, group in zip(examples, groups, strict=True):
            if group in held_out_groups:
                held_out_examples.append(example)
            else:
                training_examples.append(example)
        model_uri = _get_or_train_model(context, training_examples, settings)
        evaluation_folds.append(_EvaluationFold(model_uri, held_out_examples))
    criterion = "person" if is_split_by_person else "picture, so the same people are on both sides"
    return evaluation_folds, f"{len(evaluation_folds)} folds by {criterion}"


def _evaluate_fold(context: Context, fold: _EvaluationFold, settings: Settings) -> list[EvaluatedExample]:
    task = partial(_estimate_fold, fold, settings.get_section(GazeSettings).top_k)
    estimates, mean_offset = run_on_one_worker(
        context.cluster, task, settings.train.device, "Estimating gaze"
    )
    return [
        EvaluatedExample(example, estimate, mean_offset)
        for example, estimate in zip(fold.held_out_examples, estimates, strict=True)
    ]


def _estimate_fold(
    fold: _EvaluationFold, top_k: int, device: str, thread_count: int
) -> tuple[list[GazeEstimate], Floats]:
    """Return the estimates for the held-out examples of `fold`, and the mean offset of its model."""
    estimator = GazeEstimator.from_file(fold.model_uri, configure_torch(device, thread_count))
    estimates: list[GazeEstimate] = []
    for batch in batched(fold.held_out_examples, INFERENCE_BATCH_SIZE, strict=False):
        estimates += estimator.estimate_batch([example.decode_input() for example in batch], top_k)
    return estimates, np.array(estimator.card.mean_offset)


def _write_evaluation(
    store: Store,
    evaluation_folds: Sequence[_EvaluationFold],
    evaluated_examples: Sequence[EvaluatedExample],
    metrics: dict[str, Any],
) -> str:
    """Write `metrics` and a contact sheet, and return the URI of the contact sheet."""
    examples = [evaluated.example for evaluated in evaluated_examples]
    model_uris = [fold.model_uri for fold in evaluation_folds]
    example_keys = [_compute_example_key(example) for example in examples]
    evaluation_id = compute_cache_key(model_uris, example_keys, metrics)[:12]
    # The list of people is written first, so that erasure finds the images even after an interruption.
    metrics_uri = store.get_uri("gaze", "evaluations", evaluation_id, "metrics.json")
    artifacts.write_json(metrics_uri, metrics | {"people": _list_people(examples)})
    contact_sheet_uri = store.get_uri("gaze", "evaluations", evaluation_id, "looks.jpg")
    stride = math.ceil(len(evaluated_examples) / MAX_CONTACT_SHEET_IMAGES)
    filesystem.write_bytes(contact_sheet_uri, render_contact_sheet(evaluated_examples[::stride]))
    return contact_sheet_uri
