"""Join the tables of a stream's files on the clock of their recording."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from kndar.core.arrays import (
    Floats,
    Ints,
    compute_span_mask,
    compute_valid_row_mask,
    compute_xy_norm,
    nanmean,
    nanmedian,
)
from kndar.core.grid import resample
from kndar.datasets.tables.series import Series
from kndar.pose.joints import compute_body_size_px, get_pair_indices

# In body sizes. A driver leans, but does not stay this far from their position for most of a file.
MIN_CAMERA_SHIFT = 0.7
MIN_TRACKED_ROWS = 120


def remove_camera_shifts(series: Series, camera_shifts: Sequence[Sequence[float]]) -> None:
    """Subtract each (t_s, x_px, y_px) from the key points between its time and the next, in place."""
    shift_times_s = [t_s for t_s, _, _ in camera_shifts]
    boundaries = np.searchsorted(series.times_s, [*shift_times_s, np.inf])
    for index, (_, x_px, y_px) in enumerate(camera_shifts):
        series.values[boundaries[index] : boundaries[index + 1], :, :2] -= np.array([x_px, y_px], np.float32)


def join_series(parts: list[Series], align_keypoints: bool = False) -> Series:
    """Join the files of one stream, given in order of offset. Where two overlap, the later one is used.

    Key points are scaled in place to the first file's frame size. With `align_keypoints`, camera shifts
    between files are also removed.
    """
    if len(parts) == 1:
        return parts[0]
    first = next((part for part in parts if len(part.times_s)), parts[0])
    names = tuple(dict.fromkeys(name for part in parts for name in part.names))
    times_s, target_rows = _merge_clocks([part.times_s for part in parts])
    row_shape = (len(names),) if names else first.values.shape[1:]
    values = np.full((len(times_s), *row_shape), np.nan, first.values.dtype)
    if not names:
        _scale_keypoints(parts, first.size_px)
        if align_keypoints:
            _align_keypoints([part.values for part in parts])
    for part, rows in zip(parts, target_rows, strict=True):
        is_used = rows >= 0
        if names:
            values[rows[is_used, None], [names.index(name) for name in part.names]] = part.values[is_used]
        else:
            values[rows[is_used]] = part.values[is_used]
    return Series(times_s, values, names, first.size_px, first.is_user_provided)


def join_readings(parts: list[tuple[pa.Table, float]], time_scale: float) -> pa.Table:
    """Join one reader's tables, given with their offsets in seconds, as `join_series` does."""
    clocks = [(table["t_s"].to_numpy() + offset_s) / time_scale for table, offset_s in parts]
    times_s, target_rows = _merge_clocks(clocks)
    order = np.argsort(np.concatenate(target_rows))
    dropped_count = len(order) - len(times_s)
    joined = pa.concat_tables(table for table, _ in parts).take(order[dropped_count:])
    return joined.set_column(0, "t_s", pa.array(times_s))


def average_series(tables: Sequence[Series], sample_hz: float) -> Series:
    """Return the mean of several models' scores for the same time, ignoring missing values."""
    if len(tables) == 1:
        return tables[0]
    names = tuple(dict.fromkeys(name for table in tables for name in table.names))
    step_count = 1 + round(max(table.times_s.max(initial=0) for table in tables) * sample_hz)
    values = np.full((len(tables), step_count, len(names)), np.nan, np.float32)
    for table_values, table in zip(values, tables, strict=True):
        columns = [names.index(name) for name in table.names]
        table_values[:, columns] = resample(table.times_s, table.values, step_count, sample_hz)
    mean = nanmean(values)
    valid_mask = compute_valid_row_mask(mean)
    return Series(np.flatnonzero(valid_mask) / sample_hz, mean[valid_mask], names)


def _scale_keypoints(parts: Sequence[Series], size_px: tuple[float, float]) -> None:
    for part in parts:
        x_scale, y_scale = np.divide(size_px, part.size_px)
        part.values[...] *= np.array([x_scale, y_scale, x_scale, 1], np.float32)  # x, y, depth, score


def _align_keypoints(files: Sequence[Floats]) -> None:
    """Translate each long file's key points to the first one's neck position, if the camera has moved."""
    reference = None
    for points in files:
        if np.count_nonzero(~np.isnan(points[:, 0, 0])) < MIN_TRACKED_ROWS:
            continue
        neck_px = nanmedian(nanmean(points[:, get_pair_indices("shoulder"), :2], axis=1))
        if reference is None:
            reference = (neck_px, nanmedian(compute_body_size_px(points[..., :2])))
        reference_neck_px, reference_body_px = reference
        if compute_xy_norm(neck_px - reference_neck_px) > MIN_CAMERA_SHIFT * reference_body_px:
            points[..., :2] -= neck_px - reference_neck_px


def _merge_clocks(clocks: list[Floats]) -> tuple[Floats, list[Ints]]:
    """Return the merged times, and the index in them of each file's rows: -1 for a row that is dropped."""
    first_times_s = np.array([times_s[0] if len(times_s) else np.inf for times_s in clocks])
    last_times_s = np.array([times_s[-1] if len(times_s) else np.inf for times_s in clocks])
    masks = []
    for index, times_s in enumerate(clocks):
        later_indices = index + 1 + np.flatnonzero(first_times_s[index + 1 :] <= last_times_s[index])
        masks.append(
            ~compute_span_mask(
                times_s, zip(first_times_s[later_indices], last_times_s[later_indices], strict=True)
            )
        )
    merged_s = np.concatenate([times_s[mask] for times_s, mask in zip(clocks, masks, strict=True)])
    order = np.argsort(merged_s, kind="stable")
    row_counts = [len(times_s) for times_s in clocks]
    target_rows = np.full(sum(row_counts), -1)
    target_rows[np.flatnonzero(np.concatenate(masks))[order]] = np.arange(len(order))
    return merged_s[order], np.split(target_rows, np.cumsum(row_counts)[:-1])
