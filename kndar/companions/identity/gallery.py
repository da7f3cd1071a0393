"""The gallery of enrolled people, with a centroid and a one-class SVM each, and open-set matching."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from kndar.core.arrays import Floats
from kndar.datasets.dataset import normalize_driver_name

SVM_GAMMA = 2.2
SVM_NU = 0.9
MIN_ENROLMENT_UNITS = 3
MAX_ENROLMENT_UNITS = 60
# A smaller gallery gets the threshold of one of this size.
MIN_EFFECTIVE_GALLERY_SIZE = 10


@dataclass(frozen=True)
class EnrolledPerson:
    """The centroid and the one-class SVM of one person's unit embeddings."""

    centroid: Floats
    support_vectors: Floats
    support_weights: Floats
    """They sum to 1, so that scores are comparable for any `unit_count`."""
    unit_count: int

    @classmethod
    def from_embeddings(cls, embeddings: Floats) -> EnrolledPerson:
        """Fit to at most `MAX_ENROLMENT_UNITS` evenly spaced rows of `embeddings`."""
        from sklearn.svm import OneClassSVM  # slow to import

        stride = math.ceil(len(embeddings) / MAX_ENROLMENT_UNITS)
        embeddings = embeddings[::stride]
        svm = OneClassSVM(gamma=SVM_GAMMA, nu=SVM_NU).fit(embeddings)
        return cls(
            centroid=embeddings.mean(axis=0),
            support_vectors=svm.support_vectors_.astype(np.float32),
            support_weights=svm.dual_coef_[0] / svm.dual_coef_.sum(),
            unit_count=len(embeddings),
        )

    def score_embeddings(self, embeddings: Floats) -> Floats:
        """Return the SVM's scores without its intercept, which would favour a person with more variance."""
        kernel_values = np.exp(-SVM_GAMMA * _compute_squared_distances(embeddings, self.support_vectors))
        return kernel_values @ self.support_weights


@dataclass(frozen=True)
class ImpostorScores:
    """The scores of training people against each other, from encoders that were trained on neither.

    The aliases are storage format.
    """

    top_scores: Annotated[tuple[float, ...], Field(alias="highest")]
    """The highest scores, in descending order."""
    total_count: Annotated[int, Field(alias="count")]
    """The count of all scores, including those that are not in `top_scores`."""

    def compute_threshold(self, gallery_size: int, false_accept_rate: float) -> float:
        """Return the score that impostor windows exceed at `false_accept_rate` for `gallery_size` people."""
        effective_size = max(gallery_size, MIN_EFFECTIVE_GALLERY_SIZE)
        rate_per_person = 1 - (1 - false_accept_rate) ** (1 / effective_size)
        threshold_rank = rate_per_person * self.total_count
        return float(np.interp(threshold_rank, np.arange(len(self.top_scores)), self.top_scores))


class IdentityMatch(NamedTuple):
    """The result for one window. The field names are columns of the `windows` table."""

    person: str | None
    """Equal to `nearest` if `margin` is positive, and otherwise None."""
    nearest: str
    """The enrolled person with the nearest centroid."""
    margin: float
    """That person's score minus the threshold."""


@dataclass(frozen=True)
class Gallery:
    """The enrolled people by name, and the score above which a match is accepted."""

    people: Mapping[str, EnrolledPerson]
    threshold: float

    def find_enrolled_name(self, driver: str) -> str | None:
        """Return the enrolled name that equals `driver` after normalization, if there is one."""
        return next(
            (name for name in self.people if normalize_driver_name(name) == normalize_driver_name(driver)),
            None,
        )

    def match_embeddings(self, embeddings: Floats) -> list[IdentityMatch]:
        """Match each row of `embeddings` to the nearest centroid, and verify it with that person's SVM."""
        names = list(self.people)
        nearest_indices = _compute_squared_distances(embeddings, self._stack_centroids()).argmin(axis=1)
        matches = []
        for embedding, nearest_index in zip(embeddings, nearest_indices, strict=True):
            nearest_name = names[nearest_index]
            [score] = self.people[nearest_name].score_embeddings(embedding[None])
            margin = float(score) - self.threshold
            matches.append(IdentityMatch(nearest_name if margin > 0 else None, nearest_name, margin))
        return matches

    def find_confusable_people(self) -> dict[str, list[str]]:
        """Return, for each person, the other people whose SVM accepts that person's centroid."""
        names = list(self.people)
        centroids = self._stack_centroids()
        acceptance_matrix = np.array(
            [person.score_embeddings(centroids) > self.threshold for person in self.people.values()]
        )
        np.fill_diagonal(acceptance_matrix, False)
        return {
            name: list(itertools.compress(names, accepting_mask))
            for name, accepting_mask in zip(names, acceptance_matrix.T, strict=True)
        }

    def compute_rates(
        self, drivers: Sequence[str], matches: Sequence[IdentityMatch]
    ) -> dict[str, float | None]:
        """Return the accuracy and the true positive and negative rates, with `drivers` as ground truth."""
        enrolled_names = {driver: self.find_enrolled_name(driver) for driver in set(drivers)}
        true_names = [enrolled_names[driver] for driver in drivers]
        enrolled_mask = np.array([name is not None for name in true_names], bool)
        correct_mask = np.array(
            [match.person == name for match, name in zip(matches, true_names, strict=True)], bool
        )
        masks_by_metric = {
            "accuracy": correct_mask,
            "true_positive_rate": correct_mask[enrolled_mask],
            "true_negative_rate": correct_mask[~enrolled_mask],
        }
        return {name: float(mask.mean()) if len(mask) else None for name, mask in masks_by_metric.items()}

    def _stack_centroids(self) -> Floats:
        return np.array([person.centroid for person in self.people.values()])


def average_window_embeddings(unit_embeddings: Floats, windows: Sequence[slice]) -> Floats:
    """Return the mean of `unit_embeddings` in each of `windows`, with shape (window, dimension)."""
    window_embeddings = [unit_embeddings[window].mean(axis=0) for window in windows]
    return np.reshape(window_embeddings, (len(windows), unit_embeddings.shape[1]))


def _compute_squared_distances(vectors: Floats, other_vectors: Floats) -> Floats:
    """Return the matrix of pairwise squared Euclidean distances."""
    return (vectors**2).sum(axis=1)[:, None] - 2 * vectors @ other_vectors.T + (other_vectors**2).sum(axis=1)
