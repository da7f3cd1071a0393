"""Measure the accuracy of the zero-shot model and the face measures, and write the tables of docs/starter.md.

python benchmarks/zero_shot_accuracy.py DATA [SECTION...]
"""

import csv
import sys

import numpy as np
import pyarrow.parquet as pq
from common import measure_command, publish_table, run_kndar, run_sections
from sklearn.metrics import roc_auc_score

from kndar.config import DEFAULT_SETTINGS
from kndar.core.spans import intersect_spans, subtract_spans, sum_durations_s
from kndar.core.types import Span
from kndar.pipeline.dataset_loading import open_dataset
from kndar.pipeline.extraction.extractor import extract_dataset
from kndar.pipeline.lifecycle import open_context
from kndar.zero_shot.model import ZeroShotModel

PAGE = "starter.md"
SAMPLE_HZ = 6
# The classes of `cabin-drivers` that are phone calls, texting, drinking and reaching.
HAND_ACTION_CLASS_IDS = (1, 2, 3, 4, 6, 7)
ALL_CLASS_IDS = range(10)
CLOSED_PHASE_RANGE = (0.25, 0.6)
"""The part of a blink in which the eyes count as closed, as fractions of its duration."""
OPEN_EYE_PERCENTILE = 75
HEAD_ANGLE_DELAY_S = 1
"""The time from the start of an annotated head pose to the sample that is compared with it."""


def read_csv_rows(path):
    """Return the rows of a CSV file as dictionaries."""
    with open(path) as file:
        return list(csv.DictReader(file))


def predict_zero_shot(dataset_directory, store):
    """Return the URI of the events table, and the rows of the recordings table."""
    result = run_kndar("predict", dataset_directory, "--out", store, "--model", "starter").result
    return result["events"], pq.read_table(result["recordings"]).to_pylist()


def benchmark_clips(data_directory, store):
    """Count the detections on `real-clips`, and measure the fraction of time with observed eyes."""
    clips_directory = data_directory / "real-clips"
    events_uri, recordings = predict_zero_shot(clips_directory, store)
    scoring_script = data_directory.parent / "tools/score-clips"
    events_csv = events_uri.replace(".parquet", ".csv")
    counts = measure_command(sys.executable, scoring_script, events_csv, clips_directory).result
    row_names = {name: name for name in ("phone call", "yawning", "eyes closed", "looking away")}
    row_names["other"] = "texting, drinking and reaching, which no clip shows"
    rows = [[row_name, *counts[action].values()] for action, row_name in row_names.items()]
    publish_table(PAGE, "clips", ["action", "found", "missed", "false"], rows)

    ground_truth = read_csv_rows(clips_directory / "truth.csv")
    hard_video_ids = {int(row["video_id"]) for row in ground_truth if row["verdict"] == "hard"}
    _, blink_recordings = predict_zero_shot(data_directory / "blinks", store)
    groups = {
        f"the {len(hard_video_ids)} clips of eyes shut behind glasses in infrared": [
            row for row in recordings if row["video_id"] in hard_video_ids
        ],
        "clips with a face in which it sees no sunglasses, or glasses in infrared": [
            row for row in recordings if row["mouth_observed_s"] and "glasses" not in (row["reason"] or "")
        ],
        "`blinks`, half of them with glasses": blink_recordings,
    }
    rows = []
    for row_name, group in groups.items():
        observed_s = sum(row["eyes_observed_s"] for row in group)
        duration_s = sum(row["duration_s"] for row in group)
        rows.append([row_name, f"{observed_s / duration_s:.0%}"])
    publish_table(PAGE, "eyes", ["video", "time with the eyes observed"], rows)


def select_event_spans(events, video_id, class_id=None):
    """Return the spans of the rows of `events` in one recording, and of one class if `class_id` is set."""
    return [
        Span(event["start_s"], event["end_s"])
        for event in events
        if event["video_id"] == video_id and class_id in (None, event["class_id"])
    ]


def compute_time_recall(events, recordings, class_ids):
    """Return the fraction of the labelled time of `class_ids` that has an event of the label's class."""
    labels = [label for recording in recordings for label in recording.labels if label.class_id in class_ids]
    detected_s = sum(
        sum_durations_s(
            intersect_spans(label.span, select_event_spans(events, label.video_id, label.class_id))
        )
        for label in labels
    )
    return detected_s / sum_durations_s(label.span for label in labels)


def compute_false_positive_fraction(events, recordings, durations_s):
    """Return the fraction of the unlabelled time that has an event. `durations_s` is by video id."""
    background_spans = []
    false_positive_spans = []
    for recording in recordings:
        event_spans = select_event_spans(events, recording.video_id)
        label_spans = [label.span for label in recording.labels]
        for span in subtract_spans(Span(0, durations_s[recording.video_id]), label_spans):
            background_spans.append(span)
            false_positive_spans += intersect_spans(span, event_spans)
    return sum_durations_s(false_positive_spans) / sum_durations_s(background_spans)


def benchmark_cabin(data_directory, store):
    """Measure the recall and the false positives on `cabin-drivers`, as fractions of time."""
    dataset_directory = data_directory / "cabin-drivers"
    events_uri, recording_rows = predict_zero_shot(dataset_directory, store)
    events = pq.read_table(events_uri).to_pylist()
    durations_s = {row["video_id"]: row["duration_s"] for row in recording_rows}
    recordings = open_dataset(dataset_directory, DEFAULT_SETTINGS).recordings
    groups = {
        "9 that the rules were chosen on": recordings[::2],
        "8 others": recordings[1::2],
        "all 17": recordings,
    }
    rows = [
        [
            row_name,
            f"{compute_time_recall(events, group, HAND_ACTION_CLASS_IDS):.3f}",
            f"{compute_time_recall(events, group, ALL_CLASS_IDS):.3f}",
            f"{compute_false_positive_fraction(events, group, durations_s):.1%}",
        ]
        for row_name, group in groups.items()
    ]
    header = ["drivers", "calls, texts, drinks and reaches", "all nine classes", "normal time flagged"]
    publish_table(PAGE, "cabin", header, rows)


def extract_feature_tables(dataset_directory, store):
    """Return the zero-shot model's feature table of each recording, by video id as a string."""
    request = ZeroShotModel().request_features(
        open_dataset(dataset_directory, DEFAULT_SETTINGS), DEFAULT_SETTINGS, strict=True
    )
    with open_context(store, DEFAULT_SETTINGS) as context:
        recordings = extract_dataset(context, request)
    return {str(recording.video_id): pq.read_table(recording.features_uri) for recording in recordings}


def compute_blink_auc(tables, blinks, measure):
    """Return the AUC with which `measure` separates the middle of `blinks` from the time outside them."""
    min_phase, max_phase = CLOSED_PHASE_RANGE
    targets = []
    scores = []
    for video_id, table in tables.items():
        openness = sum(table[f"pose.dash/{side}_{measure}"].to_numpy() for side in ("left", "right"))
        video_blinks = [blink for blink in blinks if blink["video_id"] == video_id]
        starts_s = np.array([blink["start_s"] for blink in video_blinks], float)
        ends_s = np.array([blink["end_s"] for blink in video_blinks], float)
        # By sample and blink: 0 at the blink's start, and 1 at its end.
        phases = (table["t_s"].to_numpy()[:, None] - starts_s) / (ends_s - starts_s)
        closed_mask = ((phases >= min_phase) & (phases <= max_phase)).any(axis=1)
        blink_mask = ((phases >= 0) & (phases <= 1)).any(axis=1)
        valid_mask = (closed_mask | ~blink_mask) & ~np.isnan(openness)
        targets += list(closed_mask[valid_mask])
        scores += list(-openness[valid_mask] / np.nanpercentile(openness, OPEN_EYE_PERCENTILE))
    return roc_auc_score(targets, scores)


def compute_yaw_correlation(tables, annotations):
    """Return the Pearson correlation of the estimated yaw with the head angles in `annotations`."""
    true_angles_deg = []
    estimated_angles_deg = []
    for annotation in annotations:
        sample_index = (int(annotation["start_s"]) + HEAD_ANGLE_DELAY_S) * SAMPLE_HZ
        yaw_deg = tables[annotation["video_id"]]["pose.dash/yaw_deg"].to_numpy()[sample_index]
        if not np.isnan(yaw_deg):
            true_angles_deg.append(float(annotation["head_angle_deg"]))
            estimated_angles_deg.append(yaw_deg)
    return np.corrcoef(true_angles_deg, estimated_angles_deg)[0, 1]


def benchmark_face(data_directory, store):
    """Compare the eye measures with annotated blinks, and the yaw with annotated head angles."""
    rows = []
    blink_tables = extract_feature_tables(data_directory / "blinks", store)
    blinks = read_csv_rows(data_directory / "blinks/blinks.csv")
    for measure in ("eye_open", "lid_gap"):
        auc = compute_blink_auc(blink_tables, blinks, measure)
        rows.append(
            [f"`{measure}`", "the middle of a blink against open eyes, in `blinks`", f"AUC {auc:.2f}"]
        )

    head_tables = extract_feature_tables(data_directory / "head-turns", store)
    correlation = compute_yaw_correlation(
        head_tables, read_csv_rows(data_directory / "head-turns/angles.csv")
    )
    reference = "the angle in steps of 15 degrees, in `head-turns`"
    rows.append(["`yaw_deg`", reference, f"correlation {correlation:.2f}"])
    publish_table(PAGE, "face", ["column", "against", "result"], rows)


if __name__ == "__main__":
    run_sections(__doc__, benchmark_clips, benchmark_cabin, benchmark_face)
