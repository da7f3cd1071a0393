import numpy as np
import pytest

from kndar.decoding.fusion import Fusion
from tests.decoding.builders import build_scores


@pytest.mark.parametrize("rule", ["mean", "product"])
def test_fusion_scorer_with_nan_scores_is_ignored(rule):
    scores = build_scores([(1, 1, 2)], 3)
    fusion = Fusion(rule, {"a": 1, "b": 5})
    expected = fusion.compute_log_probabilities({"a": scores})
    actual = fusion.compute_log_probabilities({"a": scores, "b": scores * np.nan})
    np.testing.assert_allclose(actual, expected, atol=1e-6)
