"""A recording's prior: the zero-shot model's log odds, to which a trained scorer adds its own."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kndar.core.arrays import Floats, Ints
from kndar.features.columns import values_of
from kndar.storage import artifacts

# The log odds of a class that the zero-shot model does not score.
UNSCORED_LOG_ODDS = -3.0
_REASONS_KEY = "why_unobserved"


class Prior(NamedTuple):
    log_odds: Floats
    """Steps by classes, background first. The row of an unobserved step is NaN."""
    unobserved_reasons: list[str]

    def get_log_odds(self, steps: Ints) -> Floats:
        """Return the rows at `steps`. A step outside the recording gets the nearest row."""
        return self.log_odds[steps.clip(0, len(self.log_odds) - 1)]

    def compute_posterior(self, probabilities: Floats) -> Floats:
        """Return `probabilities` multiplied by the prior odds, and normalized at each step."""
        product = probabilities * np.exp(self.get_log_odds(np.arange(len(probabilities))))
        return product / product.sum(axis=1, keepdims=True)


def write_prior(
    uri: str, log_odds: Mapping[int, Floats], unobserved_reasons: Mapping[int, list[str]]
) -> None:
    """Store the log odds of each class against background. Both mappings are by class id."""
    table = pa.table({str(class_id): values for class_id, values in log_odds.items()})
    artifacts.write_table(uri, table, {_REASONS_KEY: unobserved_reasons})


def read_prior(uri: str | None, class_ids: Sequence[int]) -> Prior:
    """Return the prior of `class_ids`. A recording with no prior (`uri` is None) is unobserved throughout."""
    if not uri:
        return Prior(np.full((1, len(class_ids) + 1), np.nan, np.float32), ["the starter has no video of it"])
    table, metadata = artifacts.read_table(uri)
    names = [str(class_id) for class_id in class_ids]
    log_odds = values_of(table, names)
    log_odds[:, [name not in table.column_names for name in names]] = UNSCORED_LOG_ODDS
    background = 0 * log_odds.sum(axis=1)  # 0, or NaN if any class is NaN
    reasons = {reason for name in names for reason in metadata[_REASONS_KEY].get(name, ())}
    return Prior(np.column_stack([background, log_odds]), sorted(reasons))
