"""The linear classifier over image embeddings."""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from kndar.core.arrays import Floats
from kndar.features.columns import Column
from kndar.readers.image import parse_appearance_vectors
from kndar.scorers.base import Fitted, Scorer
from kndar.scorers.training_data import Split, TrainingData

RIDGE_PENALTY_PER_INPUT = 0.2
MAX_SAMPLES = 30_000
# Ridge outputs range from about 0 to 1. This factor converts them to logits.
LOGIT_SCALE = 7
STD_EPSILON = 1e-3
# With a prior, the L2 penalty is interpolated between these points: few labels must not move the model far.
LABEL_COUNTS = (30, 120)
PRIOR_PENALTIES = (200, 30)


class _Sample(NamedTuple):
    embedding: Floats
    target: int
    prior_log_odds: Floats
    group: str


class ImageHead(Scorer):
    """`content` is a weight matrix of inputs by classes, whose last row is the intercept."""

    name = "image"
    inputs = ("image", "scene")
    suffix = "npy"
    in_words = "the image model"
    takes_prior = True

    @classmethod
    def fit(
        cls, training: TrainingData, columns: Sequence[Column], splits: Sequence[Split]
    ) -> Iterator[Fitted]:
        samples = list(_read_samples(training, columns))
        for split in splits:
            yield Fitted([_fit_weights(training, samples, excluded) for excluded in split.left_out])

    def probabilities(self, table: pa.Table) -> Floats:
        """Forward-fill the probabilities of each embedding over the steps in which the driver is visible."""
        column = table[str(self.columns[0])]
        result = self.create_nan_probabilities(len(table))
        rows, embeddings = parse_appearance_vectors(column)
        if len(rows):
            weights = np.load(io.BytesIO(self.content))
            probabilities = softmax(LOGIT_SCALE * (embeddings @ weights[:-1] + weights[-1]), axis=1)
            latest_index = np.searchsorted(rows, np.arange(len(table)), side="right") - 1
            visible_mask = (latest_index >= 0) & column.is_valid().to_numpy()
            result[visible_mask] = probabilities[latest_index[visible_mask]]
        return result


def _read_samples(training: TrainingData, columns: Sequence[Column]) -> Iterator[_Sample]:
    """Yield the labelled embeddings, subsampled to at most about `MAX_SAMPLES`."""
    total_s = sum(example.covered_s for example in training.examples)
    for example in training.examples:
        table, targets, labelled_rows = training.labelled_rows(example, columns)
        if not len(labelled_rows):
            continue
        rows, embeddings = parse_appearance_vectors(table[str(columns[0])])
        prior_log_odds = training.read_prior_log_odds(example, table)
        indices = np.flatnonzero(np.isin(rows, labelled_rows))
        stride = 1 + int(len(indices) * total_s / max(example.covered_s, 1) / MAX_SAMPLES)
        indices = indices[::stride]
        rows = rows[indices]
        # Fancy indexing copies, so a sample does not keep its whole recording in memory.
        for embedding, target, log_odds in zip(
            embeddings[indices], targets[rows], prior_log_odds[rows], strict=True
        ):
            yield _Sample(embedding, target, log_odds, example.group)


def _fit_weights(
    training: TrainingData, samples: Sequence[_Sample], excluded: frozenset[str]
) -> bytes | None:
    samples = [sample for sample in samples if sample.group not in excluded]
    if not samples:
        return None
    inputs = np.array([sample.embedding for sample in samples])
    one_hot = np.eye(len(training.class_ids) + 1, dtype=np.float32)[[sample.target for sample in samples]]
    if training.has_prior:
        examples = (example for example in training.examples if example.group not in excluded)
        label_count = sum(len(example.recording.labels) for example in examples)
        penalty = float(np.interp(label_count, LABEL_COUNTS, PRIOR_PENALTIES))
        prior_log_odds = np.array([sample.prior_log_odds for sample in samples])
        weights = _fit_logistic(inputs, one_hot, prior_log_odds, penalty)
    else:
        weights = _fit_ridge(inputs, one_hot)
    buffer = io.BytesIO()
    np.save(buffer, weights.astype(np.float32))
    return buffer.getvalue()


def _fit_ridge(inputs: Floats, one_hot: Floats) -> Floats:
    from sklearn.linear_model import Ridge  # slow to import, and few models need it

    std = inputs.std(axis=0) + STD_EPSILON
    ridge = Ridge(RIDGE_PENALTY_PER_INPUT * inputs.shape[1]).fit(inputs / std, one_hot)
    return np.vstack([(ridge.coef_ / std).T, ridge.intercept_])


def _fit_logistic(inputs: Floats, one_hot: Floats, prior_log_odds: Floats, penalty: float) -> Floats:
    """Fit a multinomial logistic regression whose offset is `prior_log_odds`."""
    mean = inputs.mean(axis=0)
    std = inputs.std(axis=0) + STD_EPSILON
    design = np.column_stack([(inputs - mean) / std, np.ones(len(inputs))]).astype(np.float32)
    shape = (design.shape[1], one_hot.shape[1])

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        weights = parameters.reshape(shape).astype(np.float32)
        log_probabilities = log_softmax(prior_log_odds + design @ weights, axis=1)
        loss = penalty * (parameters @ parameters) / 2 - (log_probabilities * one_hot).sum(dtype=float)
        gradient = design.T @ (np.exp(log_probabilities) - one_hot) + penalty * weights
        return float(loss), gradient.ravel().astype(float)

    initial = np.zeros(shape).ravel()
    result = minimize(
        compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", options={"maxiter": 200}
    )
    standardized = result.x.reshape(shape)
    weights = standardized[:-1] / std[:, None]
    return np.vstack([weights, standardized[-1] - mean @ weights]) / LOGIT_SCALE
