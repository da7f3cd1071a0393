"""Synthetic trips without actions, made by concatenating and repeating a recording's background."""

import csv
import shutil

import numpy as np
import pyarrow.parquet as pq

from kndar.config import DEFAULT_SETTINGS
from kndar.core.arrays import compute_span_mask
from kndar.datasets.loader import load_dataset

LABEL_MARGIN_S = 2
MIN_STEP_S = 1 / 6
BACKGROUND_ID_OFFSET = 1000
"""The id of a background trip is that of its recording plus this."""
# Longer than any trip.
REVIEWED_END_S = 86400


def copy_with_background_trips(source_directory, output_directory, duration_minutes=None):
    """Copy a dataset of tables, and add a background trip for each recording, marked as reviewed."""
    shutil.copytree(source_directory, output_directory, copy_function=shutil.copyfile)
    manifest_path = output_directory / "recordings.csv"
    with open(manifest_path) as file:
        manifest_rows = list(csv.DictReader(file))
    recordings = load_dataset(source_directory, DEFAULT_SETTINGS.dataset).recordings
    labels_by_video_id = {str(recording.video_id): recording.labels for recording in recordings}

    background_rows = []
    for row in manifest_rows:
        table = pq.read_table(output_directory / row["path"])
        background_table = extract_background(table, labels_by_video_id[row["video_id"]], duration_minutes)
        path = f"{row['path']}.clean.parquet"
        pq.write_table(background_table, output_directory / path)
        background_rows.append(row | {"video_id": BACKGROUND_ID_OFFSET + int(row["video_id"]), "path": path})
    with open(manifest_path, "w") as file:
        writer = csv.DictWriter(file, fieldnames=list(manifest_rows[0]))
        writer.writeheader()
        writer.writerows(manifest_rows + background_rows)

    reviewed_spans = "video_id,start_s,end_s\n"
    for video_id in labels_by_video_id:
        reviewed_spans += f"{BACKGROUND_ID_OFFSET + int(video_id)},0,{REVIEWED_END_S}\n"
    (output_directory / "reviewed.csv").write_text(reviewed_spans)


def extract_background(table, labels, duration_minutes):
    """Return the rows of `table` outside `labels`, with new times, repeated to `duration_minutes` if set."""
    times_s = table["t_s"].to_numpy()
    step_s = max(float(np.median(np.diff(times_s))), MIN_STEP_S)
    # All views are sampled on one grid, so that they stay synchronized where one has missing rows.
    grid_s = np.arange(0, max(label.end_s for label in labels), step_s)
    padded_labels = [(label.start_s - LABEL_MARGIN_S, label.end_s + LABEL_MARGIN_S) for label in labels]
    background_times_s = grid_s[~compute_span_mask(grid_s, padded_labels)]
    if duration_minutes:
        background_times_s = np.resize(background_times_s, round(60 * duration_minutes / step_s))
    row_indices = np.searchsorted(times_s, background_times_s).clip(max=len(times_s) - 1)
    background = table.take(row_indices)
    new_times_s = np.arange(len(background)) * step_s
    return background.set_column(background.column_names.index("t_s"), "t_s", [new_times_s])
