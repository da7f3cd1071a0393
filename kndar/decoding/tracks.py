"""Tracks: sets of mutually exclusive classes. Classes of different tracks can occur at the same time."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from kndar.core.spans import compute_overlap_s, subtract_spans
from kndar.core.types import Event, Segment
from kndar.datasets.dataset import Recording

DEFAULT_TRACK = "actions"
# An overlap of up to this fraction of the rarer class's time is attributed to imprecise labels.
MAX_OVERLAP_FRACTION = 0.1
MIN_TRIMMED_DURATION_S = 1.0


def assign_tracks(
    recordings: Iterable[Recording], declared_tracks: Mapping[int, str], extra_class_ids: Iterable[int] = ()
) -> dict[str, tuple[int, ...]]:
    """Return the ids of the labelled classes and `extra_class_ids`, by track.

    A class whose labels overlap those of a class in its declared track gets a numbered one: `actions 2`.
    """
    durations_s = defaultdict[int, float](float)
    overlaps_s = defaultdict[frozenset[int], float](float)
    for recording in recordings:
        for index, label in enumerate(recording.labels):
            durations_s[label.class_id] += label.duration_s
            for later_index in range(index + 1, len(recording.labels)):
                later = recording.labels[later_index]
                if later.start_s >= label.end_s:
                    break
                overlaps_s[frozenset((label.class_id, later.class_id))] += compute_overlap_s(label, later)

    def are_concurrent(first_id: int, second_id: int) -> bool:
        max_overlap_s = MAX_OVERLAP_FRACTION * min(durations_s[first_id], durations_s[second_id])
        return overlaps_s[frozenset((first_id, second_id))] > max_overlap_s

    tracks: dict[str, tuple[int, ...]] = {}
    for class_id in sorted({*durations_s, *extra_class_ids}):
        declared_track = declared_tracks.get(class_id, DEFAULT_TRACK)
        track = declared_track
        suffixes = itertools.count(2)
        while any(are_concurrent(class_id, other_id) for other_id in tracks.get(track, ())):
            track = f"{declared_track} {next(suffixes)}"
        tracks[track] = (*tracks.get(track, ()), class_id)
    return tracks


def resolve_overlaps(events: Sequence[Event]) -> list[Segment]:
    """Return one recording's events as disjoint segments, as the AI City Challenge requires.

    Each event is trimmed to its longest part that no more confident event occupies.
    """
    if len({event.track for event in events}) < 2:
        return [event.segment for event in events]
    resolved: list[Segment] = []
    for event in sorted(events, key=lambda event: -event.confidence):
        free_spans = subtract_spans(event.segment.span, (segment.span for segment in resolved))
        if not free_spans:
            continue
        longest = max(free_spans, key=lambda span: span.duration_s)
        if longest == event.segment.span or longest.duration_s >= MIN_TRIMMED_DURATION_S:
            resolved.append(event.segment.replace_span(longest))
    return sorted(resolved, key=lambda segment: segment.span)
