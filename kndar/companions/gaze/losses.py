"""The gaze network's loss functions. Boxes have their four coordinates along axis 1."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from kndar.companions.gaze.boxes import BOTTOM_RIGHT, TOP_LEFT
from kndar.companions.gaze.network import GazeNetworkOutputs, compute_cell_centres

# As in TTFNet, six standard deviations of the target Gaussian span this fraction of its box.
GAUSSIAN_BOX_FRACTION = 0.54
GAUSSIAN_WIDTH_SIGMAS = 6
MIN_SIGMA_CELLS = 0.8
FOCAL_ALPHA = 2
FOCAL_BETA = 4
MSE_WEIGHT = 100
DIRECTION_WEIGHT = 4
BOX_WEIGHT = 2
PROBABILITY_EPSILON = 1e-4
DIVISION_EPSILON = 1e-7
SPATIAL_AXES = (1, 2)


def compute_gaze_losses(
    outputs: GazeNetworkOutputs, batch: Mapping[str, Tensor], dropout_mask: Tensor, energy_weight: float
) -> dict[str, Tensor]:
    """Return the weighted loss terms of `batch`, under the names that the model card stores.

    `dropout_mask` has shape (image, modality), and is true for the inputs that were replaced by noise.
    """
    heatmap = outputs.heatmap.clamp(PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON)
    cell_centres = compute_cell_centres(heatmap.shape[-1], heatmap.device)
    target_box = batch["gazed_box"][..., None, None]
    target_heatmap = _build_target_heatmap(target_box, cell_centres)
    peak_mask = target_heatmap == 1

    focal_terms = torch.where(
        peak_mask,
        (1 - heatmap) ** FOCAL_ALPHA * heatmap.log(),
        (1 - target_heatmap) ** FOCAL_BETA * heatmap**FOCAL_ALPHA * (1 - heatmap).log(),
    )

    in_range_mask = (cell_centres >= target_box[:, TOP_LEFT]) & (cell_centres <= target_box[:, BOTTOM_RIGHT])
    box_mask = peak_mask | in_range_mask.all(dim=1)
    predicted_top_left = cell_centres - outputs.edge_distances[:, TOP_LEFT]
    predicted_bottom_right = cell_centres + outputs.edge_distances[:, BOTTOM_RIGHT]
    predicted_boxes = torch.cat([predicted_top_left, predicted_bottom_right], dim=1)
    masked_target = target_heatmap * box_mask
    cell_weights = masked_target / masked_target.sum(dim=SPATIAL_AXES, keepdim=True)

    direction_cosine = functional.cosine_similarity(
        outputs.direction, batch["gaze_point"] - batch["eye_point"]
    )
    mse_loss = MSE_WEIGHT * functional.mse_loss(heatmap, target_heatmap)
    focal_loss = -focal_terms.sum() / peak_mask.sum()
    direction_loss = DIRECTION_WEIGHT * (1 - direction_cosine).mean()
    attention_loss = (outputs.attention * dropout_mask).sum(dim=1).mean()
    cell_box_losses = 1 - compute_complete_iou(predicted_boxes, target_box)
    box_loss = BOX_WEIGHT * (cell_weights * cell_box_losses).sum(dim=SPATIAL_AXES).mean()
    box_energy_fraction = (heatmap * box_mask).sum(dim=SPATIAL_AXES) / heatmap.sum(dim=SPATIAL_AXES)
    energy_loss = energy_weight * (1 - box_energy_fraction).mean()
    return {
        "heat": mse_loss,
        "focal": focal_loss,
        "direction": direction_loss,
        "attention": attention_loss,
        "box": box_loss,
        "energy": energy_loss,
    }


def compute_box_iou(boxes: Tensor, other_boxes: Tensor) -> Tensor:
    """Return the element-wise intersection over union, with broadcasting."""
    inner_bottom_right = torch.minimum(boxes[:, BOTTOM_RIGHT], other_boxes[:, BOTTOM_RIGHT])
    inner_top_left = torch.maximum(boxes[:, TOP_LEFT], other_boxes[:, TOP_LEFT])
    intersection_size = (inner_bottom_right - inner_top_left).clamp(min=0)
    area = _compute_area(_compute_box_size(boxes))
    other_area = _compute_area(_compute_box_size(other_boxes))
    intersection_area = _compute_area(intersection_size)
    return intersection_area / (area + other_area - intersection_area)


def compute_complete_iou(boxes: Tensor, other_boxes: Tensor) -> Tensor:
    """Return the complete IoU: the IoU minus penalties for centre distance and aspect ratio."""
    iou = compute_box_iou(boxes, other_boxes)
    outer_bottom_right = torch.maximum(boxes[:, BOTTOM_RIGHT], other_boxes[:, BOTTOM_RIGHT])
    outer_top_left = torch.minimum(boxes[:, TOP_LEFT], other_boxes[:, TOP_LEFT])
    enclosing_size = outer_bottom_right - outer_top_left
    centre_offset = (
        boxes[:, TOP_LEFT] + boxes[:, BOTTOM_RIGHT] - other_boxes[:, TOP_LEFT] - other_boxes[:, BOTTOM_RIGHT]
    ) / 2
    distance_penalty = (centre_offset**2).sum(dim=1) / (enclosing_size**2).sum(dim=1)
    angle_difference = _compute_aspect_angle(boxes) - _compute_aspect_angle(other_boxes)
    aspect_penalty = (2 / math.pi * angle_difference) ** 2
    aspect_weight = (aspect_penalty / (1 - iou + aspect_penalty + DIVISION_EPSILON)).detach()
    return iou - distance_penalty - aspect_weight * aspect_penalty


def _build_target_heatmap(box: Tensor, cell_centres: Tensor) -> Tensor:
    """Return a Gaussian around the centre of `box`, scaled so that the nearest cell is exactly 1."""
    box_centre = (box[:, TOP_LEFT] + box[:, BOTTOM_RIGHT]) / 2
    min_sigma = MIN_SIGMA_CELLS / cell_centres.shape[-1]
    sigma = (GAUSSIAN_BOX_FRACTION * _compute_box_size(box) / GAUSSIAN_WIDTH_SIGMAS).clamp(min=min_sigma)
    squared_distances = (((cell_centres - box_centre) / sigma) ** 2).sum(dim=1)
    return torch.exp((squared_distances.amin(dim=SPATIAL_AXES, keepdim=True) - squared_distances) / 2)


def _compute_box_size(boxes: Tensor) -> Tensor:
    return boxes[:, BOTTOM_RIGHT] - boxes[:, TOP_LEFT]


def _compute_area(sizes: Tensor) -> Tensor:
    width, height = sizes.unbind(dim=1)
    return width * height


def _compute_aspect_angle(boxes: Tensor) -> Tensor:
    left, top, right, bottom = boxes.unbind(dim=1)
    return torch.atan2(right - left, bottom - top)
