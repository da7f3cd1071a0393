"""The gradient-boosted tree scorer. XGBoost takes a second to import, so it is imported on first use."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from kndar.core.arrays import Floats, Ints, compute_valid_row_mask
from kndar.features.columns import Column, values_of
from kndar.features.table import BATCH_ROW_COUNT
from kndar.plugins import Resources
from kndar.scorers.base import Fitted, Scorer
from kndar.scorers.training_data import Split, TrainingData

if TYPE_CHECKING:
    import xgboost

CONTRIBUTION_BATCH_SIZE = 500


class XGBoostScorer(Scorer):
    """`content` is a booster in UBJSON."""

    name = "trees"
    suffix = "ubj"
    takes_prior = True
    resources = Resources(gpu=True, distributed=True)

    @classmethod
    def fit(
        cls, training: TrainingData, columns: Sequence[Column], splits: Sequence[Split]
    ) -> Iterator[Fitted]:
        from kndar.scorers.boosting import BoosterTrainer

        trainer = BoosterTrainer(training, columns)
        for split in splits:
            boosters, history = trainer.fit_split(split)
            yield Fitted([bytes(booster.save_raw("ubj")) for booster in boosters], history)

    @cached_property
    def booster(self) -> xgboost.Booster:
        import xgboost

        return xgboost.Booster({"nthread": 1}, model_file=bytearray(self.content))

    def probabilities(self, table: pa.Table) -> Floats:
        result = self.create_nan_probabilities(len(table))
        for start in range(0, len(table), BATCH_ROW_COUNT):
            features = values_of(table[start : start + BATCH_ROW_COUNT], self.columns)
            observed_rows = np.flatnonzero(compute_valid_row_mask(features))
            if observed_rows.size:
                result[start + observed_rows] = self.booster.inplace_predict(features[observed_rows])
        return result

    def compute_contributions(self, table: pa.Table, steps: Ints, labels: Ints) -> Floats:
        import xgboost

        # Each batch of features is overwritten by its contributions, to halve the peak memory.
        values = values_of(table, self.columns, steps)
        for start in range(0, len(steps), CONTRIBUTION_BATCH_SIZE):
            rows = slice(start, start + CONTRIBUTION_BATCH_SIZE)
            shap_values = self.booster.predict(xgboost.DMatrix(values[rows], nthread=1), pred_contribs=True)
            shap_values = shap_values[..., :-1]  # the last column is the bias
            label_shap = shap_values[np.arange(len(shap_values)), labels[rows]]
            background_shap = shap_values[:, 0]
            values[rows] = label_shap - background_shap
        return values
