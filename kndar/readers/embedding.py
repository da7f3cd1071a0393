"""The base class of readers that embed crops with an image model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kndar.config import Settings
from kndar.core.arrays import Floats
from kndar.core.devices import CPU
from kndar.models.crops import FrameCrop
from kndar.plugins import Resources
from kndar.pose.joints import JOINT_INDEX, get_pair_indices
from kndar.readers.base import KEYPOINTS, Reader
from kndar.readers.video_analysis import Shard
from kndar.video.frame import Crop

# Each pending crop keeps a whole frame in memory.
CROPS_PER_GPU_BATCH = 8


def locate_face_and_hands(xy: Floats) -> Floats:
    """Return the (x, y) positions of the nose, and of the centres of the left and right hands."""
    hand_centres = (xy[get_pair_indices("wrist")] + 2 * xy[get_pair_indices("index")]) / 3
    return np.array([xy[JOINT_INDEX["nose"]], *hand_centres])


def create_bounding_crop(points: Floats, padding_px: float, max_side_px: float = np.inf) -> Crop:
    """Return the square around the (x, y) `points`, with `padding_px` added to its side."""
    x, y = (points.min(axis=0) + points.max(axis=0)) / 2
    side_px = np.ptp(points, axis=0).max() + padding_px
    return Crop(x, y, min(float(side_px), max_side_px))


class _PendingEmbedding(NamedTuple):
    row: dict[str, Any]
    column: str
    crops: Sequence[FrameCrop]


class EmbeddingReader(Reader):
    """Embeds crops in batches. Embedding can be deferred, since the crops depend only on the pose."""

    inputs = (KEYPOINTS,)
    resources = Resources(gpu=True)

    def __init__(self, shard: Shard, settings: Settings, device: str) -> None:
        super().__init__(shard, settings, device)
        self._device = device
        self._batch_size = 1 if device == CPU else CROPS_PER_GPU_BATCH  # a CPU gains nothing from batches
        self._pending: list[_PendingEmbedding] = []

    def embed(self, crop_groups: Sequence[Sequence[FrameCrop]]) -> Floats:
        """Return one vector for each group of crops."""
        raise NotImplementedError

    def add_row(self, t_s: float, crops_by_column: dict[str, Sequence[FrameCrop]]) -> None:
        """Add a row at `t_s`, in which each column will hold the embedding of its crops."""
        row = {"t_s": t_s}
        self.rows.append(row)
        self._pending += [_PendingEmbedding(row, column, crops) for column, crops in crops_by_column.items()]
        if sum(len(pending.crops) for pending in self._pending) >= self._batch_size:
            self._embed_pending()

    def table(self) -> pa.Table:
        self._embed_pending()
        return super().table()

    def _embed_pending(self) -> None:
        if not self._pending:
            return
        vectors = self.embed([pending.crops for pending in self._pending])
        for pending, vector in zip(self._pending, vectors, strict=True):
            pending.row[pending.column] = vector.astype(np.float16).tobytes()
        self._pending = []
