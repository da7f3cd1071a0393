"""One view's key points on the time grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kndar.core.arrays import Bools, Floats, compute_valid_row_mask, compute_xy_norm, nanmean, nanmedian
from kndar.pose.joints import JOINT_INDEX, compute_body_size_px

# The body size, as a fraction of the frame's height, where the key points do not give one.
DEFAULT_BODY_SIZE_FRACTION = 0.25


@dataclass(frozen=True)
class Skeleton:
    """Key points in pixels. `skeleton[joint]` is a joint's x and y at each step."""

    points: Floats
    """The x, y, depth and score, with shape (steps, joints, 4). They are NaN where a joint is not visible."""
    size_px: tuple[float, float]
    """The width and height of the frame."""
    sample_hz: float

    def __getitem__(self, joint: str) -> Floats:
        return self.points[:, JOINT_INDEX[joint], :2]

    def get_depth(self, joint: str) -> Floats:
        return self.points[:, JOINT_INDEX[joint], 2]

    def get_score(self, joint: str) -> Floats:
        return self.points[:, JOINT_INDEX[joint], 3]

    def compute_midpoint(self, part: str) -> Floats:
        """Return the midpoint of the joints `left_<part>` and `right_<part>`, or the one that is visible."""
        return nanmean([self[f"left_{part}"], self[f"right_{part}"]])

    @cached_property
    def visible_mask(self) -> Bools:
        """The steps at which any joint is visible."""
        return compute_valid_row_mask(self.points[..., 0])

    @cached_property
    def head(self) -> Floats:
        return nanmean([self["nose"], self["left_ear"], self["right_ear"]])

    @cached_property
    def neck(self) -> Floats:
        return self.compute_midpoint("shoulder")

    @cached_property
    def body_px(self) -> float:
        """The median body size, by which distances are normalized across drivers and cameras."""
        median_px = nanmedian(compute_body_size_px(self.points[..., :2]))
        _, height_px = self.size_px
        return float(median_px) if median_px > 0 else height_px * DEFAULT_BODY_SIZE_FRACTION


def compute_straightness(first: Floats, vertex: Floats, last: Floats) -> Floats:
    """Return minus the cosine of the angle at `vertex`: 1 for a straight arm, and -1 for a folded one."""
    return (normalize_vectors(vertex - first) * normalize_vectors(last - vertex)).sum(axis=-1)


def normalize_vectors(vectors: Floats) -> Floats:
    """Return (x, y) `vectors` scaled to unit norm. A zero vector becomes NaN."""
    norms = compute_xy_norm(vectors)
    return vectors / np.where(norms > 0, norms, np.nan)[..., None]
