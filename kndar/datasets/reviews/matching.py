"""Which labels and events a review decision refers to."""

from kndar.core.spans import compute_overlap_s
from kndar.core.types import Segment

MIN_OVERLAP_FRACTION = 0.5


def is_mostly_inside(segment: Segment, other: Segment) -> bool:
    """Return whether `other` overlaps at least `MIN_OVERLAP_FRACTION` of `segment`."""
    return compute_overlap_s(segment, other) >= MIN_OVERLAP_FRACTION * segment.duration_s
