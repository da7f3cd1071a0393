"""Builders of synthetic labels and scores. An action is a tuple of class id, start and end in seconds."""

import numpy as np

from kndar.core.spans import WHOLE_RECORDING
from kndar.core.types import Segment
from kndar.datasets.dataset import Recording
from kndar.datasets.time_steps import compute_step_targets
from kndar.decoding.decoder import Timeline

CLASS_IDS = (1, 2, 3)
SAMPLE_HZ = 6
TRIP_DURATION_S = 210


def generate_trip_actions(seed):
    """Return 7 random actions, 30 s apart, within `TRIP_DURATION_S`."""
    rng = np.random.default_rng(seed)
    return [
        (int(rng.integers(1, 4)), start_s + rng.random(), start_s + rng.uniform(8, 14))
        for start_s in range(10, 200, 30)
    ]


def build_recording(video_id, actions):
    labels = tuple(Segment(video_id, *action) for action in actions)
    return Recording(video_id, str(video_id), (), labels, WHOLE_RECORDING)


def build_scores(actions, duration_s, true_probability=0.94):
    """Return scores with `true_probability` for each step's true class, and the rest divided equally."""
    times_s = np.arange(duration_s * SAMPLE_HZ) / SAMPLE_HZ
    targets = compute_step_targets(build_recording(0, actions), CLASS_IDS, times_s)
    one_hot = np.eye(len(CLASS_IDS) + 1, dtype=bool)[targets]
    return np.where(one_hot, true_probability, (1 - true_probability) / len(CLASS_IDS)).astype(np.float32)


def build_timeline(video_id, **scores_by_scorer):
    """Return a timeline in which every step is observed."""
    step_count = len(next(iter(scores_by_scorer.values())))
    return Timeline(video_id, scores_by_scorer, np.ones(step_count, bool))
