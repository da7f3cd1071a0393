import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kndar.decoding.semi_markov import BACKGROUND_INDEX, find_best_segments

STEP_COUNT = 6
CLASS_COUNT = 3
MAX_LENGTH = 3


@given(st.integers(0, 10_000))
def test_find_best_segments_random_scores_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    evidence = rng.normal(0, 2, (STEP_COUNT, CLASS_COUNT))
    length_scores = -rng.uniform(0, 3, (CLASS_COUNT, MAX_LENGTH + 1))
    transition_scores = -rng.uniform(0, 2, (CLASS_COUNT, CLASS_COUNT))
    # Background then scores the same however it is divided into segments.
    length_scores[BACKGROUND_INDEX] = 0
    transition_scores[BACKGROUND_INDEX, BACKGROUND_INDEX] = 0

    def compute_best_score(list_choices, start=0, previous_class=BACKGROUND_INDEX):
        """Search all paths from `start`. `list_choices` gives the allowed pairs of class and stop."""
        if start == STEP_COUNT:
            return transition_scores[previous_class, BACKGROUND_INDEX]
        return max(
            transition_scores[previous_class, class_index]
            + evidence[start:stop, class_index].sum()
            + length_scores[class_index, min(stop - start, MAX_LENGTH)]
            + compute_best_score(list_choices, stop, class_index)
            for class_index, stop in list_choices(start)
        )

    segments = find_best_segments(evidence, length_scores, transition_scores)
    choices_by_start = {start: (class_index, stop) for class_index, start, stop in segments}

    def list_decoded_choices(start):
        return [choices_by_start.get(start, (BACKGROUND_INDEX, start + 1))]

    def list_all_choices(start):
        return itertools.product(range(CLASS_COUNT), range(start + 1, STEP_COUNT + 1))

    assert compute_best_score(list_decoded_choices) == pytest.approx(compute_best_score(list_all_choices))
