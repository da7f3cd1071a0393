"""The reader that embeds the driver with SigLIP, whose image embeddings can be compared with text."""

import logging
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from kndar.config import Settings
from kndar.core.arrays import Floats, compute_xy_norm
from kndar.models.crops import FrameCrop, crop_images
from kndar.models.hub import compute_model_digest
from kndar.models.siglip import IMAGE_SIZE_PX, MODEL, embed_images, embed_texts
from kndar.pose.joints import (
    JOINT_INDEX,
    SCORE_CHANNEL,
    VISIBILITY_THRESHOLD,
    compute_body_size_px,
    get_pair_indices,
)
from kndar.readers.embedding import EmbeddingReader, create_bounding_crop, locate_face_and_hands
from kndar.readers.video_analysis import Shard
from kndar.video.frame import Crop, Frame

log = logging.getLogger(__name__)

# The table's columns.
BODY = "body"
FACE = "face"
# The body is embedded after the shorter interval if the face or a hand has moved by `MIN_MOTION` body sizes.
MIN_MOTION = 0.15
MIN_BODY_INTERVAL_S = 1.0
MAX_BODY_INTERVAL_S = 3.0
TIME_TOLERANCE_S = 0.05
FACE_INTERVAL_S = 10.0
FACE_CROP_SIDE = 1.5
"""Relative to the distance from forehead to chin."""


class SceneReader(EmbeddingReader):
    """Embeds a crop of the upper body every few seconds, and one of the face every `FACE_INTERVAL_S`."""

    name = "scene"
    schema = dict.fromkeys((BODY, FACE), pa.binary())

    def __init__(self, shard: Shard, settings: Settings, device: str) -> None:
        super().__init__(shard, settings, device)
        self._last_body_s = -np.inf
        self._last_face_s = -np.inf
        self._last_positions: Floats = np.zeros((3, 2))
        self._last_visible_mask = np.ones(3, bool)

    @classmethod
    def weights(cls, settings: Settings) -> str | None:
        if not compute_model_digest(MODEL):
            log.info("Fetching the starter's weights, 800 MB, from %s", MODEL)
            embed_texts(["a driver"])  # both towers are in one file
        return compute_model_digest(MODEL)

    def read(self, frame: Frame, joints: Floats) -> None:
        xy = joints[:, :2]
        frame_size_px = (frame.orientation.width, frame.orientation.height)
        # Positions outside the frame are unreliable, and would only make the driver smaller in the crop.
        positions = locate_face_and_hands(xy).clip(0, frame_size_px)
        if np.isnan(positions).any():
            return
        size_px = float(compute_body_size_px(xy))
        crops = {}
        # The estimated position of an occluded hand is noisy, so its motion is ignored.
        visible_mask = (
            joints[[JOINT_INDEX["nose"], *get_pair_indices("wrist")], SCORE_CHANNEL] > VISIBILITY_THRESHOLD
        )
        motion_px = compute_xy_norm(positions - self._last_positions)[visible_mask | self._last_visible_mask]
        has_moved = (motion_px > MIN_MOTION * size_px).any()
        interval_s = MIN_BODY_INTERVAL_S if has_moved else MAX_BODY_INTERVAL_S
        if frame.t_s - self._last_body_s > interval_s - TIME_TOLERANCE_S:
            self._last_body_s = frame.t_s
            self._last_positions = positions
            self._last_visible_mask = visible_mask
            neck = xy[get_pair_indices("shoulder")].mean(axis=0).clip(0, frame_size_px)
            crops[BODY] = create_bounding_crop(np.vstack([positions, neck]), size_px, max(frame_size_px))
        face_axis = xy[[JOINT_INDEX["forehead"], JOINT_INDEX["chin"]]]
        if frame.t_s - self._last_face_s > FACE_INTERVAL_S and not np.isnan(face_axis).any():
            self._last_face_s = frame.t_s
            forehead, chin = face_axis
            x, y = face_axis.mean(axis=0).tolist()
            crops[FACE] = Crop(x, y, FACE_CROP_SIDE * float(compute_xy_norm(forehead - chin)))
        if crops:
            self.add_row(frame.t_s, {column: [FrameCrop(frame, crop)] for column, crop in crops.items()})

    def embed(self, crop_groups: Sequence[Sequence[FrameCrop]]) -> Floats:
        images = crop_images([crop for [crop] in crop_groups], IMAGE_SIZE_PX, self._device)
        return embed_images(images, self._device)
