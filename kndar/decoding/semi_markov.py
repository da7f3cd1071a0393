"""Viterbi decoding of a semi-Markov model, in which a segment's score depends on its length."""

import numba
import numpy as np

from kndar.core.arrays import Floats, Ints

MAX_BEAM_SIZE = 96
BACKGROUND_INDEX = 0


@numba.njit(cache=True, nogil=True)
def find_best_segments(step_scores: Floats, length_scores: Floats, transition_scores: Floats) -> Ints:
    """Return rows of class index, start step and stop step. Background segments are omitted.

    A segment scores the sum of `step_scores[step, class]` over its steps, plus `length_scores[class, length]`
    (the last entry applies to any greater length), plus `transition_scores[previous class, class]`.

    Each class has a beam of candidate start steps. Their relative scores change only by the length score,
    so a start that trails the best by more than that score's range is pruned. Time is therefore linear in
    the step count, with no limit on a segment's length.
    """
    step_count, class_count = step_scores.shape
    max_length = length_scores.shape[1] - 1
    margins = np.array([scores[1:].max() - scores[1:].min() for scores in length_scores])
    beam_starts = np.zeros((class_count, MAX_BEAM_SIZE), np.int32)
    beam_scores = np.zeros((class_count, MAX_BEAM_SIZE))  # less the cumulative score before the start
    beam_sizes = np.zeros(class_count, np.int64)
    cumulative_scores = np.zeros(class_count)
    # The best score of a path whose last segment has each class, and ends at the current step.
    path_scores = np.full(class_count, -np.inf)
    path_scores[BACKGROUND_INDEX] = 0.0
    # Backpointers: the start of a segment by its last step, and the previous class by its first step.
    segment_starts = np.zeros((step_count, class_count), np.int32)
    previous_classes = np.zeros((step_count, class_count), np.int16)

    for step in range(step_count):
        for class_index in range(class_count):
            entry_score = -np.inf
            for previous_class in range(class_count):
                score = path_scores[previous_class] + transition_scores[previous_class, class_index]
                if score > entry_score:
                    entry_score = score
                    previous_classes[step, class_index] = previous_class
            beam_sizes[class_index] = _update_beam(
                beam_starts[class_index],
                beam_scores[class_index],
                beam_sizes[class_index],
                step,
                entry_score - cumulative_scores[class_index],
                margins[class_index],
            )
        for class_index in range(class_count):
            cumulative_scores[class_index] += step_scores[step, class_index]
            best_score = -np.inf
            for beam_index in range(beam_sizes[class_index]):
                start = beam_starts[class_index, beam_index]
                # The true length of a background segment at either end of the recording is unknown.
                is_censored = class_index == BACKGROUND_INDEX and (start == 0 or step == step_count - 1)
                length = max_length if is_censored else min(step + 1 - start, max_length)
                score = beam_scores[class_index, beam_index] + length_scores[class_index, length]
                if score > best_score:
                    best_score = score
                    segment_starts[step, class_index] = start
            path_scores[class_index] = best_score + cumulative_scores[class_index]

    last_class = int(np.argmax(path_scores + transition_scores[:, BACKGROUND_INDEX]))
    return _backtrack_segments(segment_starts, previous_classes, last_class)


@numba.njit(cache=True, inline="always")
def _update_beam(
    starts: Ints, scores: Floats, size: int, new_start: int, new_score: float, margin: float
) -> int:
    """Add `new_start` in place, prune the starts that trail the best by `margin`, and return the new size."""
    best_score = new_score
    for index in range(size):
        best_score = max(best_score, scores[index])
    new_size = 0
    worst_index = 0
    for index in range(size):
        # The second condition retains the best start when `margin` is 0.
        if scores[index] > best_score - margin or scores[index] == best_score > new_score:
            starts[new_size] = starts[index]
            scores[new_size] = scores[index]
            if scores[new_size] < scores[worst_index]:
                worst_index = new_size
            new_size += 1
    if new_score >= best_score - margin:
        if new_size < len(starts):
            starts[new_size] = new_start
            scores[new_size] = new_score
            new_size += 1
        elif new_score > scores[worst_index]:
            starts[worst_index] = new_start
            scores[worst_index] = new_score
    return new_size


@numba.njit(cache=True, inline="always")
def _backtrack_segments(segment_starts: Ints, previous_classes: Ints, last_class: int) -> Ints:
    """Follow the backpointers from the last step, and return the non-background segments in order of time."""
    stop = len(segment_starts)
    segments = np.zeros((stop, 3), np.int64)
    segment_count = 0
    class_index = last_class
    while stop > 0:
        start = segment_starts[stop - 1, class_index]
        if class_index != BACKGROUND_INDEX:
            segments[segment_count, 0] = class_index
            segments[segment_count, 1] = start
            segments[segment_count, 2] = stop
            segment_count += 1
        class_index = previous_classes[start, class_index]
        stop = start
    return segments[:segment_count][::-1].copy()
