"""Array type aliases, and array operations that several layers use."""

import itertools
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Pixels = NDArray[np.uint8]


def find_runs(values: NDArray[Any]) -> list[tuple[int, int]]:
    """Return the start and stop index of each run of equal consecutive values."""
    if not len(values):
        return []
    change_indices = np.flatnonzero(values[1:] != values[:-1]) + 1
    return list(itertools.pairwise([0, *change_indices.tolist(), len(values)]))


def compute_xy_norm(vectors: Floats) -> Floats:
    """Return the Euclidean norm of x and y, which are the first two components on the last axis."""
    return np.hypot(vectors[..., 0], vectors[..., 1])


def nanmedian(values: Floats, axis: int = 0) -> Floats:
    """Return `np.nanmedian`, without its warning where all values are NaN."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmedian(values, axis=axis)


def nanmean(values: ArrayLike, axis: int = 0) -> Floats:
    """Return the mean along `axis`, ignoring NaN. It is NaN, with no warning, where all values are."""
    valid_mask = ~np.isnan(values)
    valid_counts = valid_mask.sum(axis=axis, dtype=np.float32)
    sums = np.where(valid_mask, values, 0).sum(axis=axis)
    return sums / np.where(valid_counts > 0, valid_counts, np.nan)


def compute_span_mask(times_s: Floats, spans: Iterable[Sequence[float]]) -> Bools:
    """Return a mask of the `times_s` (sorted ascending) that are in any of `spans`, including their ends."""
    mask = np.zeros(len(times_s), bool)
    for start_s, end_s in spans:
        start = np.searchsorted(times_s, start_s)
        stop = np.searchsorted(times_s, end_s, "right")
        mask[start:stop] = True
    return mask


def compute_valid_row_mask(rows: Floats) -> Bools:
    """Return a mask of the `rows` that have at least one value that is not NaN."""
    return ~np.asarray(np.isnan(rows).all(axis=1))
