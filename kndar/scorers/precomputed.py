"""The scorer that passes through class probabilities from a user's table."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa

from kndar.core.arrays import Floats, compute_valid_row_mask
from kndar.features.columns import Column, values_of
from kndar.scorers.base import Fitted, Scorer
from kndar.scorers.training_data import Split, TrainingData


class PrecomputedScorer(Scorer):
    """Normalizes the `p_<class id>` columns of a score table. It has no parameters."""

    name = "given"
    inputs = ("scores",)
    in_words = "the given scores"

    @classmethod
    def fit(
        cls, training: TrainingData, columns: Sequence[Column], splits: Sequence[Split]
    ) -> Iterator[Fitted]:
        return (Fitted([b""] * len(split.left_out)) for split in splits)

    def select_input_columns(self, names: Collection[str]) -> list[str]:
        columns = self._get_columns(("background", 0, *self.class_ids))
        return list({str(column) for column in columns}.intersection(names))

    def find_missing_columns(self, names: Collection[str]) -> list[Column]:
        required = {f"p_{class_id}" for class_id in self.class_ids}
        return [column for column in super().find_missing_columns(names) if column.measure in required]

    def probabilities(self, table: pa.Table) -> Floats:
        actions = values_of(table, self._get_columns(self.class_ids))
        # `p_0` is background, unless 0 is the id of an action.
        background_ids = ("background",) if 0 in self.class_ids else ("background", 0)
        background = np.fmax.reduce(values_of(table, self._get_columns(background_ids)), axis=1)
        observed_mask = compute_valid_row_mask(actions) | ~np.isnan(background)
        actions = np.nan_to_num(actions)
        background = np.where(np.isnan(background), (1 - actions.sum(axis=1)).clip(0), background)
        scores = np.column_stack([background, actions])
        totals = scores.sum(axis=1, keepdims=True)
        return scores / np.where(observed_mask[:, None] & (totals > 0), totals, np.nan)

    def _get_columns(self, class_ids: Sequence[int | str]) -> list[Column]:
        return [Column(self.columns[0].stream, f"p_{class_id}") for class_id in class_ids]
