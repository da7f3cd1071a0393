"""Linear SVMs over Fisher vectors, and the codebooks that encode them."""

import io
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import softmax

from kndar.core.arrays import Floats, Ints
from kndar.features.columns import Column, values_of
from kndar.features.descriptors import Descriptors
from kndar.features.fisher_vectors import Codebook
from kndar.scorers.base import Fitted, Scorer
from kndar.scorers.training_data import Split, TrainingData, TrainingExample

CODEBOOK_SAMPLE_SIZE = 8000
MIN_DESCRIPTORS = 20
VECTORS_HZ = 2.0
# The limit on the size of the training matrix. The solver takes 16 bytes for each value.
MAX_VALUES = 12_000_000
PENALTY_C = 1.0
# The margin of a class with no training example.
ABSENT_CLASS_MARGIN = -10.0
# Margins range from about -1 to 1. This factor converts them to logits.
LOGIT_SCALE = 3.5


class _LabelledDescriptors(NamedTuple):
    example: TrainingExample
    descriptors: Descriptors
    steps: Ints
    targets: Ints
    """The class index at each of `steps`."""


class WaveformSvm(Scorer):
    """`content` has a weight matrix of inputs by classes (intercept last), then each codebook's arrays."""

    name = "fisher"
    inputs = ("fisher",)
    suffix = "npz"
    in_words = "the shape of the signal"

    @staticmethod
    def compute_descriptors(columns: Sequence[Column], sample_hz: float, table: pa.Table) -> Descriptors:
        return Descriptors.from_waveforms(values_of(table, columns), sample_hz)

    @classmethod
    def fit(
        cls, training: TrainingData, columns: Sequence[Column], splits: Sequence[Split]
    ) -> Iterator[Fitted]:
        return (Fitted(cls._fit_split(training, columns, split)) for split in splits)

    def probabilities(self, table: pa.Table) -> Floats:
        weights, *arrays = np.load(io.BytesIO(self.content)).values()
        codebooks = [
            Codebook(*fields) for fields in itertools.batched(arrays, len(Codebook._fields), strict=True)
        ]
        descriptors = self.compute_descriptors(self.columns, self.sample_hz, table)
        result = self.create_nan_probabilities(len(table))
        steps = np.flatnonzero(descriptors.valid_mask)
        if steps.size:
            margins = [
                vectors @ weights[:-1] for vectors in descriptors.iterate_fisher_vectors(codebooks, steps)
            ]
            result[steps] = softmax(LOGIT_SCALE * (np.concatenate(margins) + weights[-1]), axis=1)
        return result

    @classmethod
    def _read_descriptors(
        cls, training: TrainingData, columns: Sequence[Column], examples: Sequence[TrainingExample]
    ) -> Iterator[_LabelledDescriptors]:
        """Yield one recording at a time, because all their descriptors do not fit in memory."""
        stride = max(1, round(training.sample_hz / VECTORS_HZ))
        for example in examples:
            table, targets, rows = training.labelled_rows(example, columns)
            if len(rows):
                descriptors = cls.compute_descriptors(columns, training.sample_hz, table)
                steps = rows[descriptors.valid_mask[rows]][::stride]
                yield _LabelledDescriptors(example, descriptors, steps, targets[steps])

    @classmethod
    def _fit_split(
        cls, training: TrainingData, columns: Sequence[Column], split: Split
    ) -> list[bytes | None]:
        """Fit the final SVM and each fold's. They share codebooks, which are unsupervised."""
        examples = [example for example in training.examples if example.group not in split.excluded]
        total_s = sum(example.covered_s for example in examples)
        class_count = len(training.class_ids) + 1
        rng = np.random.default_rng(0)

        # First pass: fit the codebooks to a sample of descriptors, and count the steps of each class.
        samples = []
        step_counts = np.zeros(class_count)
        for example, descriptors, _, targets in cls._read_descriptors(training, columns, examples):
            sample_size = 1 + int(CODEBOOK_SAMPLE_SIZE * example.covered_s / total_s)
            samples.append(descriptors.split_blocks(rng.permutation(len(descriptors.steps))[:sample_size]))
            step_counts += np.bincount(targets, minlength=class_count)
        if sum(len(sample[0]) for sample in samples) < MIN_DESCRIPTORS or not step_counts.any():
            return [None] * len(split.left_out)
        with warnings.catch_warnings(action="ignore"):  # a codebook is usable without convergence
            codebooks = tuple(
                Codebook.fit(np.concatenate(arrays), descriptors.is_video)
                for arrays in zip(*samples, strict=True)
            )

        # Second pass: encode as many steps as `MAX_VALUES` allows, subsampling common classes the most.
        max_vector_count = MAX_VALUES / sum(2 * codebook.means.size for codebook in codebooks)
        sampling_rates = max_vector_count / np.sqrt(step_counts).sum() / np.sqrt(np.maximum(step_counts, 1))
        vectors: list[Floats] = []
        labels = []
        groups = []
        for example, descriptors, steps, targets in cls._read_descriptors(training, columns, examples):
            sampled_mask = rng.random(len(steps)) < sampling_rates[targets]
            vectors += descriptors.iterate_fisher_vectors(codebooks, steps[sampled_mask])
            labels += targets[sampled_mask].tolist()
            groups += [example.group] * int(sampled_mask.sum())
        inputs = np.concatenate(vectors)

        contents = []
        for excluded in split.left_out:
            row_mask = [group not in excluded for group in groups]
            weights = _fit_svm(inputs[row_mask], np.array(labels)[row_mask], class_count)
            contents.append(None if weights is None else _serialize_parameters(weights, codebooks))
        return contents


class TrajectorySvm(WaveformSvm):
    """The same SVM over the descriptors of dense trajectories in video."""

    name = "trajectories"
    inputs = ("trajectories",)
    in_words = "the motion in the picture"

    @staticmethod
    def compute_descriptors(columns: Sequence[Column], sample_hz: float, table: pa.Table) -> Descriptors:
        return Descriptors.from_trajectories(table[str(columns[0])], sample_hz)


def _fit_svm(inputs: Floats, targets: Ints, class_count: int) -> Floats | None:
    """Return the weight matrix, or None if `targets` has fewer than two classes."""
    from sklearn.svm import LinearSVC  # slow to import

    if len(np.unique(targets)) < 2:
        return None
    svm = LinearSVC(C=PENALTY_C, class_weight="balanced", dual=True, tol=0.3, max_iter=30, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        svm.fit(inputs, targets)
    fitted = np.vstack([svm.coef_.T, svm.intercept_])
    if len(svm.classes_) == 2:  # scikit-learn gives only the margin of the second class
        fitted = np.hstack([-fitted, fitted])
    weights = np.zeros((len(fitted), class_count), np.float32)
    weights[-1] = ABSENT_CLASS_MARGIN
    weights[:, svm.classes_] = fitted
    return weights


def _serialize_parameters(weights: Floats, codebooks: Sequence[Codebook]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, weights, *(array for codebook in codebooks for array in codebook))
    return buffer.getvalue()
