"""Late fusion of the class probabilities of several scorers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from kndar.core.arrays import Floats, Ints

Scores = Mapping[str, Floats]
"""Probabilities by scorer, with shape (steps, classes), background first. A row with no input is NaN."""

FusionRule = Literal["mean", "product"]

# Added to every probability, so that no single scorer can veto a class.
PROBABILITY_FLOOR = 0.01
# The strength of the prior that all weights are equal, as a number of events.
PRIOR_EVENT_COUNT = 2.0


@dataclass(frozen=True)
class Fusion:
    """A weighted arithmetic (`mean`) or geometric (`product`) mean. The field names are storage format."""

    rule: FusionRule = "mean"
    weights: dict[str, float] = field(default_factory=dict)
    """By scorer name. The default is 1."""

    def compute_log_probabilities(self, scores: Scores) -> Floats:
        """Fuse `scores`, normalizing weights over the scorers that are not NaN. If all are, classes tie."""
        stacked = np.array(list(scores.values()))  # (scorers, steps, classes)
        valid_mask = ~np.isnan(stacked[..., :1])
        scorer_weights = np.array([self.weights.get(name, 1.0) for name in scores], np.float32)
        weights = np.where(valid_mask, scorer_weights[:, None, None], 0)
        weights /= np.maximum(weights.sum(axis=0), 1e-9)
        probabilities = np.where(valid_mask, stacked, 0) + np.float32(PROBABILITY_FLOOR)
        if self.rule == "mean":
            logits = np.log(np.maximum((weights * probabilities).sum(axis=0), PROBABILITY_FLOOR))
        else:
            logits = (weights * np.log(probabilities)).sum(axis=0)
        return log_softmax(logits, axis=1)


def fit_weighted_fusions(scores: Scores, targets: Ints, event_count: int) -> Sequence[Fusion]:
    """Return for each rule the fusion that maximizes the regularized likelihood of `targets`.

    `targets` holds the true class index of each row. `event_count` is the effective sample size.
    """
    return [_fit_fusion(rule, scores, targets, event_count) for rule in ("mean", "product")]


def _fit_fusion(rule: FusionRule, scores: Scores, targets: Ints, event_count: int) -> Fusion:
    rows = np.arange(len(targets))
    sample_weights = np.bincount(targets)[targets] ** -0.5  # partly balances the classes

    def build_fusion(log_weights: Floats) -> Fusion:
        return Fusion(rule, dict(zip(scores, np.exp(log_weights).tolist(), strict=True)))

    def compute_loss(log_weights: Floats) -> float:
        log_probabilities = build_fusion(log_weights).compute_log_probabilities(scores)
        log_likelihood = np.average(log_probabilities[rows, targets], weights=sample_weights)
        penalty = PRIOR_EVENT_COUNT * (log_weights**2).sum() / max(event_count, 1)
        return float(penalty - log_likelihood)

    options = {"eps": 0.01, "maxiter": 8}
    return build_fusion(minimize(compute_loss, np.zeros(len(scores)), method="L-BFGS-B", options=options).x)
