"""Convert between time spans and the steps of a sampling grid."""

from collections.abc import Sequence

import numpy as np

from kndar.core.arrays import Bools, Floats, Ints, find_runs
from kndar.core.types import Span
from kndar.datasets.dataset import Recording

UNKNOWN = -1
BACKGROUND = 0
# A step that is this close before a boundary counts as on it, despite rounding errors.
BOUNDARY_TOLERANCE_S = 1e-6


def compute_step_targets(recording: Recording, class_ids: Sequence[int], times_s: Floats) -> Ints:
    """Return the target at each of the ascending `times_s`: `UNKNOWN`, `BACKGROUND`, or a class.

    A class is its index in `class_ids` plus 1. Where labels overlap, the shorter one takes precedence.
    """
    targets = np.full(len(times_s), UNKNOWN)
    targets_by_class_id = {class_id: target for target, class_id in enumerate(class_ids, start=1)}
    labels = sorted(recording.labels, key=lambda label: -label.duration_s)
    span_targets = [(span, BACKGROUND) for span in recording.covered_spans]
    span_targets += [(label.span, targets_by_class_id.get(label.class_id, UNKNOWN)) for label in labels]
    for span, target in span_targets:
        start, stop = np.searchsorted(times_s + BOUNDARY_TOLERANCE_S, span)
        targets[start:stop] = target
    return targets


def compute_observed_spans(observed_mask: Bools, sample_hz: float) -> list[Span]:
    """Return the runs of `observed_mask` as spans. A step extends half a period each side of its time."""
    spans = []
    for start, stop in find_runs(observed_mask):
        if observed_mask[start]:
            start_step = max(start - 0.5, 0)
            end_step = stop if stop == len(observed_mask) else stop - 0.5
            spans.append(Span(start_step / sample_hz, end_step / sample_hz))
    return spans
