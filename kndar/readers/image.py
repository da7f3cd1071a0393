"""The reader that embeds crops of the face, hands and upper body, to recognise objects in the hand."""

import itertools
from collections import deque
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa

from kndar.config import Settings
from kndar.core.arrays import Floats, Ints, compute_xy_norm
from kndar.core.devices import CPU
from kndar.models.crops import FrameCrop, crop_images
from kndar.models.hub import compute_model_digest
from kndar.models.vision import load_vision_model
from kndar.pose.joints import compute_body_size_px, get_pair_indices
from kndar.readers.embedding import EmbeddingReader, create_bounding_crop, locate_face_and_hands
from kndar.readers.video_analysis import Shard
from kndar.video.frame import Crop, Frame

COLUMN = "appearance"
# The input sizes for a model that accepts any size. Detail crops are those of the face and each hand.
DETAIL_PX = 154
BODY_PX = 224
DETAIL_CROP_SIDE = 1.1
"""In body sizes."""
MIN_MOTION = 0.1
"""In body sizes. Unless the face or a hand moves further, the next embedding waits for `MAX_INTERVAL_S`."""
MAX_INTERVAL_S = 5.0
TIME_TOLERANCE_S = 1e-3


class ImageReader(EmbeddingReader):
    """Embeds a frame with `image.model` when the pose has changed, at most once every `image.interval_s`."""

    name = "image"
    schema: ClassVar = {COLUMN: pa.binary()}
    version = 2
    settings = ("image.interval_s",)

    def __init__(self, shard: Shard, settings: Settings, device: str) -> None:
        super().__init__(shard, settings, device)
        self._model = load_vision_model(settings.image.model, self.weights(settings), device)
        self._recent_frames = deque[Frame](maxlen=self._model.frames_per_input)
        self._interval_s = settings.image.interval_s
        self._last_embedding_s = -np.inf
        self._last_positions: Floats = np.zeros((3, 2))

    @classmethod
    def weights(cls, settings: Settings) -> str | None:
        name = str(settings.image.model)
        if not compute_model_digest(name):
            load_vision_model(name, None, CPU)  # downloads it
        return compute_model_digest(name)

    @classmethod
    def check(cls, settings: Settings) -> None:
        load_vision_model(settings.image.model, cls.weights(settings), CPU)

    def read(self, frame: Frame, joints: Floats) -> None:
        self._recent_frames.append(frame)
        xy = joints[:, :2]
        positions = locate_face_and_hands(xy)
        if np.isnan(positions).any():
            return
        size_px = float(compute_body_size_px(xy))
        elapsed_s = frame.t_s - self._last_embedding_s
        has_moved = compute_xy_norm(positions - self._last_positions).max() > MIN_MOTION * size_px
        if elapsed_s < self._interval_s - TIME_TOLERANCE_S or not (has_moved or elapsed_s > MAX_INTERVAL_S):
            return
        self._last_embedding_s = frame.t_s
        self._last_positions = positions
        upper_body = np.vstack([positions, xy[get_pair_indices("shoulder")].mean(axis=0)])
        body_crop = create_bounding_crop(upper_body, size_px)
        if self._model.frames_per_input > 1:
            # A clip is timed by its middle frame. At the start of a shard, the first frame is repeated.
            missing_count = self._model.frames_per_input - len(self._recent_frames)
            clip = [self._recent_frames[0]] * missing_count + list(self._recent_frames)
            middle_s = clip[len(clip) // 2].t_s
            self.add_row(middle_s, {COLUMN: [FrameCrop(clip_frame, body_crop) for clip_frame in clip]})
        else:
            detail_crops = [Crop(x, y, DETAIL_CROP_SIDE * size_px) for x, y in positions]
            self.add_row(frame.t_s, {COLUMN: [FrameCrop(frame, crop) for crop in (*detail_crops, body_crop)]})

    def embed(self, crop_groups: Sequence[Sequence[FrameCrop]]) -> Floats:
        if self._model.frames_per_input > 1:
            return self._embed_at_size(crop_groups, BODY_PX)
        detail_vectors = self._embed_at_size([crops[:-1] for crops in crop_groups], DETAIL_PX)
        body_vectors = self._embed_at_size([crops[-1:] for crops in crop_groups], BODY_PX)
        return np.hstack([detail_vectors, body_vectors])

    def _embed_at_size(self, crop_groups: Sequence[Sequence[FrameCrop]], preferred_size_px: int) -> Floats:
        crops = list(itertools.chain.from_iterable(crop_groups))
        images = crop_images(crops, self._model.size_px or preferred_size_px, self._device)
        return self._model.embed(images).reshape(len(crop_groups), -1)


def parse_appearance_vectors(column: pa.ChunkedArray) -> tuple[Ints, Floats]:
    """Return the indices of the rows of `column` that have an embedding, and those embeddings."""
    row_indices = np.flatnonzero([bool(content) for content in column.to_pylist()])
    vectors = np.frombuffer(b"".join(column.drop_null().to_pylist()), np.float16)
    vector_size = len(vectors) // max(len(row_indices), 1)
    return row_indices, vectors.reshape(len(row_indices), vector_size).astype(np.float32)
