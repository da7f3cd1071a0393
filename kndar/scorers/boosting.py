"""Fit XGBoost for each fold and for the final model, in one process or on each of several workers."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import xgboost
from numpy.typing import ArrayLike

from kndar.core.arrays import Bools, Floats, Ints, compute_valid_row_mask
from kndar.features.columns import Column, values_of
from kndar.scorers.training_data import Split, TrainingData, TrainingExample, partition_examples

RECIPE_PARAMETERS: dict[str, dict[str, Any]] = {
    # Each tree sees few columns, so that the model cannot overfit to one driver.
    "robust": {
        "eta": 0.15,
        "colsample_bytree": 0.12,
        "subsample": 0.6,
        "min_child_weight": 2,
        "lambda": 5,
        "max_bin": 32,
    },
    "original": {
        "eta": 0.1,
        "colsample_bytree": 0.8,
        "subsample": 0.8,
        "min_child_weight": 1,
        "alpha": 0.01,
        "max_bin": 256,
    },
}
# With a prior, a leaf needs about a minute of labels to move far from it.
PRIOR_PARAMETERS = {"lambda": 150, "min_child_weight": 1}
MIN_COLUMNS_PER_TREE = 24
# Adjacent rows are highly correlated, so the robust recipe subsamples them to this rate.
ROWS_HZ = 1.5
WEIGHT_PER_SECOND = 2.0
# No class is weighted as if it were rarer than the commonest by more than this factor.
MAX_CLASS_IMBALANCE = 400
# Instantaneous columns are far fewer than windowed ones, so they are sampled this much more often.
INSTANTANEOUS_COLUMN_WEIGHT = 4
EARLY_STOPPING_ROUNDS = 15
MIN_TREES = 40
# The final booster has more data than any fold, so it gets this multiple of the folds' best tree count.
FINAL_TREE_FACTOR = 1.2
PLACEHOLDER_WEIGHT = 1e-9

Curves = dict[str, list[float]]
"""The value of each evaluation metric after each boosting round."""


class TrainingRows(NamedTuple):
    """Parallel arrays, with one element for each training row of one worker."""

    features: Floats
    targets: Ints
    groups: Ints
    """Indices into the sorted group names."""
    is_augmented: Bools
    prior_log_odds: Floats


class _GridPoint(NamedTuple):
    """One point of the hyperparameter grid, and its cross-validation result."""

    depth: int
    tree_count: int
    log_loss: float | None
    curves: Curves
    fold_boosters: list[xgboost.Booster]


class BoosterTrainer:
    """Holds this worker's partition of the rows, and fits boosters collectively with any other workers."""

    def __init__(self, training: TrainingData, columns: Sequence[Column]) -> None:
        self._training = training
        self._columns = columns
        self._settings = training.settings.train
        self._is_robust = self._settings.recipe == "robust"
        self._stops_early = self._is_robust and len(self._settings.trees) == 1
        self._stride = max(1, round(training.sample_hz / ROWS_HZ)) if self._is_robust else 1
        self._groups = sorted({example.group for example in training.examples})
        rank = xgboost.collective.get_rank()
        worker_count = xgboost.collective.get_world_size()
        self.rows = self._read_rows(partition_examples(training.examples, rank, worker_count))
        recipe = RECIPE_PARAMETERS[self._settings.recipe] | (PRIOR_PARAMETERS if training.has_prior else {})
        self.parameters = recipe | {
            "device": training.device,
            "nthread": training.threads,
            "objective": "multi:softprob",
            "num_class": len(training.class_ids) + 1,
            "eval_metric": ["merror", "mlogloss"],
            "tree_method": "hist",
            "colsample_bytree": min(1, max(recipe["colsample_bytree"], MIN_COLUMNS_PER_TREE / len(columns))),
            "seed": 27,
            "verbosity": 0,
        }

    def fit_split(self, split: Split) -> tuple[list[xgboost.Booster], dict[str, Any]]:
        """Return the final booster followed by one for each fold, and the training history."""
        settings = self._settings
        candidates = self._search_hyperparameters(split)
        best = min(
            candidates,
            key=lambda candidate: np.inf if candidate.log_loss is None else candidate.log_loss,
            default=_GridPoint(settings.depth[0], max(settings.trees), None, {}, []),
        )
        tree_count = best.tree_count
        if self._stops_early:
            tree_count = min(max(round(FINAL_TREE_FACTOR * tree_count), MIN_TREES), max(settings.trees))
        final_booster, _ = self._fit_booster(split.excluded, frozenset(), best.depth, tree_count)
        fold_boosters = [
            booster[: min(tree_count, booster.num_boosted_rounds())] for booster in best.fold_boosters
        ]
        history = {
            "depth": best.depth,
            "trees": tree_count,
            "search": [
                {"depth": candidate.depth, "trees": candidate.tree_count, "log_loss": candidate.log_loss}
                for candidate in candidates
            ],
            "log_loss": best.curves.get("mlogloss", []),
            "error": best.curves.get("merror", []),
            "importances": self._compute_importances(final_booster),
        }
        return [final_booster, *fold_boosters], history

    def _read_rows(self, examples: Sequence[TrainingExample]) -> TrainingRows:
        # A worker with no rows cannot join the collective, so row 0 is a placeholder that it can pass.
        placeholder = TrainingRows(
            features=np.full((1, len(self._columns)), np.nan, np.float32),
            targets=np.zeros(1, int),
            groups=np.full(1, -1),
            is_augmented=np.ones(1, bool),
            prior_log_odds=np.zeros((1, len(self._training.class_ids) + 1), np.float32),
        )
        batches = [placeholder]
        for example in examples:
            for variant, uri in enumerate((example.features_uri, *example.variant_uris)):
                table, targets, rows = self._training.labelled_rows(example, self._columns, uri)
                rows = rows[variant % self._stride :: self._stride]
                features = values_of(table, self._columns, rows)
                observed_mask = compute_valid_row_mask(features)
                rows = rows[observed_mask]
                batch = TrainingRows(
                    features=features[observed_mask],
                    targets=targets[rows],
                    groups=np.full(len(rows), self._groups.index(example.group)),
                    is_augmented=np.full(len(rows), variant > 0),
                    prior_log_odds=self._training.read_prior_log_odds(example, table)[rows],
                )
                batches.append(batch)
        return TrainingRows(*(np.concatenate(arrays) for arrays in zip(*batches, strict=True)))

    def _search_hyperparameters(self, split: Split) -> list[_GridPoint]:
        """Return a candidate for each depth and tree count, or none if `split` has no folds."""
        if not split.folds:
            return []
        settings = self._settings
        candidates = []
        for depth in settings.depth:
            fits = [
                self._fit_booster(split.excluded, fold, depth, max(settings.trees)) for fold in split.folds
            ]
            boosters = [booster for booster, _ in fits]
            curves = _average_curves([fold_curves for _, fold_curves in fits if fold_curves])
            losses = curves.get("mlogloss", [])
            tree_counts = [int(np.argmin(losses)) + 1] if self._stops_early and losses else settings.trees
            for tree_count in tree_counts:
                log_loss = losses[tree_count - 1] if losses else None
                candidates.append(_GridPoint(depth, tree_count, log_loss, curves, boosters))
        return candidates

    def _fit_booster(
        self, excluded: frozenset[str], held_out: frozenset[str], depth: int, tree_count: int
    ) -> tuple[xgboost.Booster, Curves]:
        """Fit to the groups that are neither `excluded` nor `held_out`, and validate on `held_out`."""
        training_mask = self._get_group_mask(frozenset(self._groups) - excluded - held_out)
        validation_mask = self._get_group_mask(held_out) & ~self.rows.is_augmented
        class_weights = self._compute_class_weights(training_mask)
        column_weights = None
        if self._is_robust:
            column_weights = [1 if column.window else INSTANTANEOUS_COLUMN_WEIGHT for column in self._columns]
        training_matrix = self._build_matrix(training_mask, class_weights, feature_weights=column_weights)
        # Every worker must pass the same `evals`, even if its partition has no validation rows.
        evals = []
        if _count_across_workers(validation_mask):
            evals = [(self._build_matrix(validation_mask, class_weights, ref=training_matrix), "held_out")]
        parameters = self.parameters | {"max_depth": depth}
        # There are no rows if, for example, only a held-out driver has this camera. Then all classes tie.
        if not _count_across_workers(training_mask) or self._training.has_prior:
            parameters["base_score"] = 0.5
        evals_result: dict[str, Any] = {}
        booster = xgboost.train(
            parameters,
            training_matrix,
            tree_count,
            evals=evals,
            evals_result=evals_result,
            early_stopping_rounds=EARLY_STOPPING_ROUNDS if self._stops_early and evals else None,
            verbose_eval=False,
        )
        return booster, evals_result.get("held_out", {})

    def _build_matrix(self, row_mask: Bools, class_weights: Floats, **options: Any) -> xgboost.DMatrix:
        indices = np.flatnonzero(row_mask) if row_mask.any() else np.zeros(1, int)
        targets = self.rows.targets[indices]
        return xgboost.QuantileDMatrix(
            self.rows.features[indices],
            targets,
            weight=np.where(indices > 0, class_weights[targets], PLACEHOLDER_WEIGHT),
            base_margin=self.rows.prior_log_odds[indices] if self._training.has_prior else None,
            max_bin=self.parameters["max_bin"],
            nthread=self.parameters["nthread"],
            **options,
        )

    def _get_group_mask(self, groups: frozenset[str]) -> Bools:
        indices = [index for index, group in enumerate(self._groups) if group in groups]
        return np.isin(self.rows.groups, indices)

    def _compute_class_weights(self, training_mask: Bools) -> Floats:
        """Return a weight for each class. The total is `WEIGHT_PER_SECOND` for each second of real data."""
        class_count = len(self._training.class_ids) + 1
        counts = _sum_across_workers(np.bincount(self.rows.targets[training_mask], minlength=class_count))
        real_row_count = _count_across_workers(training_mask & ~self.rows.is_augmented)
        if not self._is_robust or not real_row_count:
            return np.ones(class_count)
        if self._training.has_prior:
            weights = np.ones(class_count)
        else:
            weights = np.maximum(counts, counts.max() / MAX_CLASS_IMBALANCE) ** -0.5
        scaled = weights * WEIGHT_PER_SECOND * real_row_count * self._stride / self._training.sample_hz
        return scaled / (weights @ counts)

    def _compute_importances(self, booster: xgboost.Booster) -> dict[str, float]:
        """Return each column's fraction of the total gain, largest first."""
        gains = cast(dict[str, float], booster.get_score(importance_type="total_gain"))
        total_gain = sum(gains.values())
        importances = {}
        for feature in sorted(gains, key=lambda feature: -gains[feature]):
            column = self._columns[int(feature.removeprefix("f"))]
            importances[str(column)] = gains[feature] / total_gain
        return importances


def _sum_across_workers(values: ArrayLike) -> Floats:
    return xgboost.collective.allreduce(np.array(values, np.float64), xgboost.collective.Op.SUM)


def _count_across_workers(row_mask: Bools) -> int:
    return int(_sum_across_workers([row_mask.sum()])[0])


def _average_curves(fold_curves: list[Curves]) -> Curves:
    """Return the mean over folds. A fold that stopped early is padded with its last value."""
    if not fold_curves:
        return {}
    round_count = max(len(curves["mlogloss"]) for curves in fold_curves)
    averages = {}
    for metric in fold_curves[0]:
        values = [curves[metric] for curves in fold_curves]
        padded = [np.pad(curve, (0, round_count - len(curve)), "edge") for curve in values]
        averages[metric] = np.mean(padded, axis=0).tolist()
    return averages
