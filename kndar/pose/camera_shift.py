"""Estimation of the image's translation after the camera has moved, by normalised cross-correlation."""

import base64
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from kndar.core.arrays import Floats
from kndar.video.frame import Frame

EDGE_MAP_SIDE_CELLS = 64
# The edge map is a difference of Gaussians with these sigmas, in cells.
FINE_SIGMA = 0.8
COARSE_SIGMA = 2.5
STD_OFFSET = 0.5
"""Keeps the noise in a featureless image from being amplified."""
INT8_MAX = 127
MIN_OVERLAP_FRACTION = 0.35
# A new shift is accepted if it reaches this correlation, and improves on the previous shift's by this much.
MIN_CORRELATION = 0.55
MIN_CORRELATION_GAIN = 0.3
NO_SHIFT_PX = (0.0, 0.0)


def _compute_edge_map(frame: Frame) -> np.ndarray:
    """Return a small int8 edge map that is robust to lighting, and in which no single edge dominates."""
    grey = frame.grey(EDGE_MAP_SIDE_CELLS, subsample=True).astype(np.float32)
    edges = cv2.GaussianBlur(grey, (0, 0), FINE_SIGMA) - cv2.GaussianBlur(grey, (0, 0), COARSE_SIGMA)
    return np.rint(INT8_MAX * np.tanh(edges / (edges.std() + STD_OFFSET))).astype(np.int8)


def _compute_cross_correlation(first: Floats, second: Floats) -> Floats:
    """Return the sum of products at every shift of `second` against `first`; negative shifts wrap around."""
    shape = (2 * first.shape[0], 2 * first.shape[1])
    return np.fft.irfft2(np.fft.rfft2(first, shape).conj() * np.fft.rfft2(second, shape), shape)


@dataclass(frozen=True)
class CameraShiftEstimator:
    """Compares frames with a reference frame. It is stored as part of a `VideoAnalysis`."""

    edges: str
    """The edge map of the reference frame, in base64."""

    @classmethod
    def from_frame(cls, frame: Frame) -> CameraShiftEstimator:
        """Return an estimator with `frame` as its reference."""
        return cls(base64.b64encode(_compute_edge_map(frame).tobytes()).decode())

    @cached_property
    def _reference_edges(self) -> Floats:
        return np.frombuffer(base64.b64decode(self.edges), np.int8).astype(float)

    def estimate_shift_px(self, frame: Frame, previous_px: tuple[float, float]) -> tuple[float, float]:
        """Return the (x, y) shift of `frame`: `previous_px`, unless another correlates clearly better."""
        current = _compute_edge_map(frame).astype(float)
        reference = self._reference_edges.reshape(current.shape)
        if previous_px == NO_SHIFT_PX:
            # If no shift could gain enough, since correlation is at most 1, the FFTs are skipped.
            norm = np.sqrt((reference**2).sum() * (current**2).sum())
            if (reference * current).sum() > (1 - MIN_CORRELATION_GAIN) * norm:
                return previous_px
        ones = np.ones(current.shape)
        reference_energy = _compute_cross_correlation(reference**2, ones)
        current_energy = _compute_cross_correlation(ones, current**2)
        norms = np.sqrt(np.maximum(reference_energy * current_energy, 1))
        has_overlap = _compute_cross_correlation(ones, ones) > MIN_OVERLAP_FRACTION * ones.size
        correlations = np.where(has_overlap, _compute_cross_correlation(reference, current) / norms, 0)
        cell_px = frame.orientation.width / current.shape[1]
        previous_x_px, previous_y_px = previous_px
        previous_correlation = correlations[round(previous_y_px / cell_px), round(previous_x_px / cell_px)]
        if correlations.max() < max(MIN_CORRELATION, previous_correlation + MIN_CORRELATION_GAIN):
            return previous_px
        peak = np.array(np.unravel_index(correlations.argmax(), correlations.shape))
        signed_shift = (peak + current.shape) % correlations.shape - current.shape
        y_px, x_px = (cell_px * signed_shift).tolist()
        return x_px, y_px
