"""Metrics of gaze estimates, and of two baselines, against annotations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from kndar.companions.gaze.annotations import IMAGE_CENTRE, GazeAnnotation
from kndar.companions.gaze.estimator import GazeEstimate
from kndar.companions.gaze.examples import GazeExample
from kndar.companions.gaze.losses import compute_box_iou
from kndar.core.arrays import Floats, compute_xy_norm
from kndar.features.skeleton import normalize_vectors

MIN_IOU = 0.5


class EvaluatedExample(NamedTuple):
    """A held-out example, with a model's estimate for it."""

    example: GazeExample
    estimate: GazeEstimate
    mean_offset: Floats
    """The mean gaze offset in the training set of that model."""


def compute_gaze_metrics(evaluated_examples: Sequence[EvaluatedExample]) -> dict[str, Any]:
    """Return the metrics by name. The accuracies require the gazed instance, not just its class."""
    aucs = []
    energy_hits = []
    top_1_hits = []
    top_k_hits = []
    for evaluated in evaluated_examples:
        annotation = evaluated.example.annotation
        estimate = evaluated.estimate
        aucs.append(_compute_auc(estimate.heatmap, annotation.gaze_point))
        if annotation.gazed_box_index is None:
            continue
        energies = estimate.compute_box_energies(annotation.object_boxes)
        energy_hits.append(energies.argmax() == annotation.gazed_box_index)
        ious = compute_box_iou(torch.tensor(estimate.boxes), torch.tensor(annotation.gazed_box[None]))
        top_1_hits.append(bool(ious[0] >= MIN_IOU))
        top_k_hits.append(bool(ious.max() >= MIN_IOU))

    annotations = [evaluated.example.annotation for evaluated in evaluated_examples]
    predicted_points = np.array([evaluated.estimate.gaze_point for evaluated in evaluated_examples])
    mean_offset_points = np.array(
        [evaluated.example.annotation.eye_point + evaluated.mean_offset for evaluated in evaluated_examples]
    )
    return {
        "auc": _compute_mean(aucs),
        "energy_accuracy": _compute_mean(energy_hits),
        "box_accuracy": _compute_mean(top_1_hits),
        "top_k_box_accuracy": _compute_mean(top_k_hits),
        **_compute_point_errors(annotations, predicted_points),
        "baselines": {
            "image_centre": _compute_point_errors(
                annotations, np.full_like(mean_offset_points, IMAGE_CENTRE)
            ),
            "mean_offset": _compute_point_errors(annotations, mean_offset_points.clip(0, 1)),
        },
    }


def _compute_mean(values: Sequence[Any]) -> float | None:
    return float(np.mean(values)) if values else None


def _compute_point_errors(
    annotations: Sequence[GazeAnnotation], predicted_points: Floats
) -> dict[str, float]:
    """Return the mean distance and angular error, in normalized coordinates.

    A prediction that equals the eye point has an angular error of 90 degrees.
    """
    eye_points = np.array([annotation.eye_point for annotation in annotations])
    true_points = np.array([annotation.gaze_point for annotation in annotations])
    predicted_directions = normalize_vectors(predicted_points - eye_points)
    true_directions = normalize_vectors(true_points - eye_points)
    cosines = np.nan_to_num((predicted_directions * true_directions).sum(axis=1))
    return {
        "distance": float(compute_xy_norm(predicted_points - true_points).mean()),
        "angle_deg": float(np.degrees(np.arccos(cosines.clip(-1, 1))).mean()),
    }


def _compute_auc(heatmap: Floats, gaze_point: Floats) -> float:
    """Return the fraction of the other cells that are below the cell of `gaze_point`. Ties count half."""
    column, row = (gaze_point * len(heatmap)).astype(int).clip(0, len(heatmap) - 1)
    true_cell_value = heatmap[row, column]
    lower_count = np.count_nonzero(heatmap < true_cell_value)
    tie_count = np.count_nonzero(heatmap == true_cell_value) - 1
    return float((lower_count + tie_count / 2) / (heatmap.size - 1))
