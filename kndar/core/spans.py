"""Arithmetic on time spans, in seconds."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

from kndar.core.types import Segment, Span

WHOLE_RECORDING = (Span(0, math.inf),)


def compute_overlap_s(first: Span | Segment, second: Span | Segment) -> float:
    """Return the duration of the intersection, or 0 if there is none."""
    return max(min(first.end_s, second.end_s) - max(first.start_s, second.start_s), 0)


def compute_enclosing_span(first: Span | Segment, second: Span | Segment) -> Span:
    """Return the shortest span that contains both `first` and `second`."""
    return Span(min(first.start_s, second.start_s), max(first.end_s, second.end_s))


def compute_iou(first: Span | Segment, second: Span | Segment) -> float:
    """Return the intersection over the union, from 0 to 1."""
    overlap_s = compute_overlap_s(first, second)
    if not overlap_s:
        return 0
    return overlap_s / compute_enclosing_span(first, second).duration_s


def merge_spans(spans: Iterable[Span]) -> tuple[Span, ...]:
    """Return the union of `spans`, as sorted spans that neither overlap nor touch."""
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and span.start_s <= merged[-1].end_s:
            merged[-1] = compute_enclosing_span(merged[-1], span)
        else:
            merged.append(span)
    return tuple(merged)


def subtract_spans(span: Span, excluded: Iterable[Span]) -> list[Span]:
    """Return the parts of `span` that are outside all of `excluded`."""
    merged = merge_spans(excluded)
    starts_s = [span.start_s, *(other.end_s for other in merged)]
    ends_s = [*(other.start_s for other in merged), span.end_s]
    parts = (
        Span(max(start_s, span.start_s), min(end_s, span.end_s))
        for start_s, end_s in zip(starts_s, ends_s, strict=True)
    )
    return [part for part in parts if part.start_s < part.end_s]


def intersect_spans(span: Span, spans: Sequence[Span]) -> Iterator[Span]:
    """Yield the parts of `span` that are inside `spans`, which must be sorted and disjoint."""
    first_index = bisect_right(spans, span.start_s, key=lambda other: other.end_s)
    for index in range(first_index, len(spans)):
        other = spans[index]
        if other.start_s >= span.end_s:
            break
        yield Span(max(span.start_s, other.start_s), min(span.end_s, other.end_s))


def sum_durations_s(spans: Iterable[Span]) -> float:
    """Return the total duration. Time in which `spans` overlap counts once for each."""
    return sum(span.duration_s for span in spans)
