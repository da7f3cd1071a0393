"""The evidence shown with each event: a pose sketch, the most influential features, and a thumbnail."""

import base64
from collections import Counter
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from kndar.core.arrays import Floats
from kndar.core.errors import InputError
from kndar.core.types import Segment, Stream
from kndar.datasets.dataset import Source
from kndar.datasets.tables.series import Series
from kndar.features.base import describe_column
from kndar.features.columns import Column
from kndar.outputs.rendering.drawing import SKETCH_JOINTS, resize_frame
from kndar.pose.joints import JOINT_INDEX
from kndar.scorers.model import Predictor
from kndar.storage import artifacts
from kndar.video.probe import VideoMetadata
from kndar.video.reader import open_video

TOP_FEATURE_COUNT = 3
STEPS_PER_EVENT = 3
MIN_AGREEING_PROBABILITY = 0.5
SKETCH_SIZE = 100
# The fraction of the sketch's side that the pose spans.
SKETCH_FILL = 0.8
THUMBNAIL_WIDTH_PX = 240
THUMBNAIL_SEARCH_S = 0.5


def build_sketch(segment: Segment, poses: Mapping[Stream, Series]) -> list[list[int] | None]:
    """Return the pose nearest the middle of `segment` among those with the most visible joints.

    Each of `SKETCH_JOINTS` is an x and y in a square of `SKETCH_SIZE`, or None if it is not visible.
    """
    joint_indices = [JOINT_INDEX[joint] for joint in SKETCH_JOINTS]
    best_xy: Floats | None = None
    best_count = 0
    for series in poses.values():
        start, stop = np.searchsorted(series.times_s, segment.span)
        xy = series.values[start:stop, joint_indices, :2]
        visible_counts = (~np.isnan(xy[..., 0])).sum(axis=1)
        if visible_counts.max(initial=0) > best_count:
            best_count = visible_counts.max()
            candidates = np.flatnonzero(visible_counts == best_count)
            best_xy = xy[candidates[np.abs(candidates - len(xy) // 2).argmin()]]
    if best_xy is None:
        return []
    low, high = np.nanmin(best_xy, axis=0), np.nanmax(best_xy, axis=0)
    scaled = SKETCH_SIZE * (0.5 + SKETCH_FILL * (best_xy - (low + high) / 2) / max((high - low).max(), 1))
    return [None if np.isnan(x) else [round(x), round(y)] for x, y in scaled.tolist()]


def explain_events(
    segments: Sequence[Segment], features_uri: str, model: Predictor, track: str, scores: Mapping[str, Floats]
) -> list[list[str]]:
    """Describe, for each of `segments`, the features that contributed most and the other scorers that agree.

    `scores` holds the class probabilities of each scorer of `track`, by title, with background in column 0.
    """
    class_ids = model.card.decoders[track].class_ids
    class_columns = np.array([class_ids.index(segment.class_id) + 1 for segment in segments])
    times_s = np.array([_sample_interior_times(segment) for segment in segments])
    step_count = len(next(iter(scores.values())))
    steps = np.round(times_s * model.card.sample_hz).astype(int).clip(0, step_count - 1)
    contributions: list[Counter[Column]] = [Counter() for _ in segments]
    agreements: list[list[str]] = [[] for _ in segments]
    for scorer in model.get_scorers(track):
        if scorer.title not in scores:
            continue
        features = artifacts.read_columns(features_uri, map(str, scorer.columns))
        step_contributions = scorer.compute_contributions(
            features, steps.ravel(), class_columns.repeat(STEPS_PER_EVENT)
        )
        del features  # a long recording's columns must not be in memory beside the next scorer's
        probabilities = scores[scorer.title][steps, class_columns[:, None]].mean(axis=1)
        for index, probability in enumerate(probabilities):
            if step_contributions is not None and not np.isnan(probability):
                means = step_contributions[index * STEPS_PER_EVENT : (index + 1) * STEPS_PER_EVENT].mean(
                    axis=0
                )
                top_indices = np.argsort(-means)[:TOP_FEATURE_COUNT]
                contributions[index] += Counter(
                    {scorer.columns[column_index]: means[column_index] for column_index in top_indices}
                )
            elif probability > MIN_AGREEING_PROBABILITY:
                view = scorer.columns[0].stream.view
                agreements[index].append(f"{scorer.in_words} ({view}): {probability:.0%}")
    return [
        [describe_column(column) for column, _ in by_column.most_common(TOP_FEATURE_COUNT)] + agreeing_scorers
        for by_column, agreeing_scorers in zip(contributions, agreements, strict=True)
    ]


def _sample_interior_times(segment: Segment) -> Floats:
    """Return `STEPS_PER_EVENT` evenly spaced times in `segment`, without its two ends."""
    return np.linspace(segment.start_s, segment.end_s, STEPS_PER_EVENT + 2)[1:-1]


def encode_thumbnail(segment: Segment, videos: Mapping[Source, VideoMetadata]) -> str | None:
    """Return the middle frame of `segment` as a JPEG data URI, from the first of `videos` that has it."""
    middle_s = (segment.start_s + segment.end_s) / 2
    for source in sorted(videos, key=lambda source: (source.view, -source.offset_s)):
        t_s = middle_s - source.offset_s
        if t_s < 0:
            continue
        try:
            with open_video(source.uri, videos[source]) as video:
                frames = list(video.sample_frames(t_s, t_s + THUMBNAIL_SEARCH_S, 1 / THUMBNAIL_SEARCH_S))
        except InputError:
            continue
        if frames:
            image = resize_frame(frames[0], THUMBNAIL_WIDTH_PX)
            _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
            return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()
    return None
