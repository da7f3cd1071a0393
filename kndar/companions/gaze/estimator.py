"""A trained gaze model: its card, its file and batched inference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import cv2
import numpy as np
import torch
from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError
from torch.nn import functional

from kndar.companions.gaze.boxes import BOTTOM_RIGHT, TOP_LEFT
from kndar.companions.gaze.network import GazeNetwork, build_backbone, compute_cell_centres
from kndar.companions.gaze.offset_regressor import GazeOffsetRegressor
from kndar.companions.gaze.preprocessing import GazeInput, build_network_inputs, collate_batch
from kndar.companions.learning.network_files import read_network, write_network
from kndar.companions.learning.training_loop import LossHistory
from kndar.core.arrays import Floats
from kndar.core.errors import InputError
from kndar.core.types import Box
from kndar.migration.gaze_cards import upgrade_gaze_card

UPSAMPLED_HEATMAP_SIZE = 256
# Keeps the centroid of an all-zero heatmap defined.
CENTROID_WEIGHT_EPSILON = 1e-20


class GazeEstimate(NamedTuple):
    """The model's prediction for one image, in normalized coordinates."""

    heatmap: Floats
    gaze_point: Floats
    boxes: Floats
    """The boxes at the local maxima of `heatmap`, in descending order of its value."""

    def compute_box_energies(self, boxes: Floats) -> Floats:
        """Return the mean of `heatmap` in each of `boxes`. A sum would favour large boxes."""
        size = UPSAMPLED_HEATMAP_SIZE
        integral = cv2.integral(cv2.resize(self.heatmap, (size, size)))
        cell_boxes = np.rint(boxes * size).astype(int)
        left, top = cell_boxes[:, TOP_LEFT].clip(0, size - 1).T
        right, bottom = cell_boxes[:, BOTTOM_RIGHT].T.clip([left + 1, top + 1], size)
        sums = integral[bottom, right] - integral[top, right] - integral[bottom, left] + integral[top, left]
        return sums / ((right - left) * (bottom - top))


@dataclass(frozen=True)
class GazeModelCard:
    """The metadata of a gaze model. Each field's alias, or else its name, is storage format."""

    size_px: int
    depth_source: Annotated[str | None, Field(alias="depth")]
    backbone_configs: Annotated[dict[str, dict[str, Any]], Field(alias="backbones")]
    mean_offset: tuple[float, float]
    """The mean offset from the eye point to the gaze point in the training set, used as a baseline."""
    relative_head_box: Annotated[Box, Field(alias="head_against_pose")]
    """The median of `compute_relative_head_box` over the training images."""
    training_example_keys: Annotated[tuple[str, ...], Field(alias="pictures")]
    """The content hash of each training example."""
    loss_history: Annotated[LossHistory, Field(alias="losses")]
    offset_regressor: Annotated[GazeOffsetRegressor | None, Field(alias="guide")]
    uses_head_crop: Annotated[bool, Field(alias="reads_heads")]
    people: tuple[str | None, ...]
    """The people in the training images. None represents the images that have no person's name."""


CARD_ADAPTER: TypeAdapter[GazeModelCard] = TypeAdapter(
    Annotated[GazeModelCard, BeforeValidator(upgrade_gaze_card)]
)


@dataclass(frozen=True)
class GazeEstimator:
    """A gaze network in eval mode, with its model card."""

    card: GazeModelCard
    network: GazeNetwork

    @classmethod
    def from_file(cls, uri: str, device: str) -> GazeEstimator:
        """Load the safetensors file at `uri` onto `device`."""
        state_dict, card_document = read_network(uri)
        try:
            card = CARD_ADAPTER.validate_python(card_document)
        except ValidationError as error:
            raise InputError(f"{uri}: not a gaze model") from error
        backbones = {name: build_backbone(config) for name, config in card.backbone_configs.items()}
        network = GazeNetwork(backbones, card.uses_head_crop)
        network.load_state_dict(state_dict)
        return cls(card, network.eval().to(device, memory_format=torch.channels_last))

    def write_file(self, uri: str) -> None:
        """Write the network and the card to `uri` as one safetensors file."""
        write_network(uri, self.network, CARD_ADAPTER.dump_python(self.card, mode="json", by_alias=True))

    def estimate_batch(self, gaze_inputs: Sequence[GazeInput], top_k: int = 1) -> Iterator[GazeEstimate]:
        """Yield an estimate, with at most `top_k` boxes, for each of `gaze_inputs`."""
        device = self.network.attention.weight.device
        batch = collate_batch([self._build_inputs(gaze_input) for gaze_input in gaze_inputs], device)
        with torch.inference_mode():
            outputs = self.network(batch)
            heatmaps = outputs.heatmap.cpu()
            batch_edge_distances = outputs.edge_distances.cpu()
        cell_centres = compute_cell_centres(heatmaps.shape[-1], heatmaps.device)

        regressor = self.card.offset_regressor
        if regressor and not self.card.uses_head_crop:
            # Take the geometric mean with a Gaussian around the regressor's gaze point.
            regressed_points = (batch["eye_point"] + batch["regressed_offset"]).cpu()[:, None, None]
            residuals = cell_centres.permute(1, 2, 0) - regressed_points
            likelihoods = regressor.compute_likelihood(residuals.numpy())
            heatmaps = (heatmaps * torch.from_numpy(likelihoods).float()).sqrt()

        local_maximum_mask = heatmaps == functional.max_pool2d(heatmaps, kernel_size=3, stride=1, padding=1)
        batch_peaks = heatmaps * local_maximum_mask
        for heatmap, peaks, edge_distances in zip(
            heatmaps.numpy(), batch_peaks, batch_edge_distances, strict=True
        ):
            top_left = cell_centres - edge_distances[TOP_LEFT]
            bottom_right = cell_centres + edge_distances[BOTTOM_RIGHT]
            cell_boxes = torch.cat([top_left, bottom_right]).flatten(1).T
            peak_indices = peaks.flatten().topk(min(top_k, int(peaks.count_nonzero()))).indices
            # The centroid is more accurate than the maximum. Squaring suppresses the faint background.
            cell_weights = heatmap.ravel() ** 2 + CENTROID_WEIGHT_EPSILON
            gaze_point = np.average(cell_centres.flatten(1).numpy(), axis=1, weights=cell_weights)
            yield GazeEstimate(heatmap, gaze_point, cell_boxes[peak_indices].numpy())

    def _build_inputs(self, gaze_input: GazeInput) -> dict[str, Floats]:
        regressor = self.card.offset_regressor
        if regressor:
            offset = regressor.predict_offset(gaze_input.eye_point, gaze_input.body_orientation)
        else:
            offset = np.zeros(2, np.float32)
        return build_network_inputs(gaze_input, self.card.size_px) | {"regressed_offset": offset}
