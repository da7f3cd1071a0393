"""Improved Fisher vectors (Perronnin et al., 2010): normalized log-likelihood gradients of a codebook."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from kndar.core.arrays import Floats, Ints

MAX_COMPONENT_COUNT = 25
MIN_DESCRIPTORS_PER_COMPONENT = 10
# Smaller responsibilities are set to 0, since denormal floats would slow all later operations.
MIN_RESPONSIBILITY = 1e-6


class Codebook(NamedTuple):
    """A PCA to half the dimensions, then a diagonal Gaussian mixture. The field order is storage format."""

    centre: Floats
    projection: Floats
    weights: Floats
    means: Floats
    variances: Floats

    @classmethod
    def fit(cls, descriptors: Floats, has_uniform_units: bool) -> Codebook:
        """Fit to the rows of `descriptors`. With `has_uniform_units`, all columns are scaled by one std."""
        # Slow to import, and only training needs them.
        from sklearn.decomposition import PCA
        from sklearn.mixture import GaussianMixture

        row_count, column_count = descriptors.shape
        centre = descriptors.mean(axis=0)
        stds = descriptors.std(axis=0)
        scales = np.where(stds > 0, stds.mean() if has_uniform_units else stds, 1)
        dimension_count = min(max(1, column_count // 2), row_count)
        pca = PCA(dimension_count, svd_solver="covariance_eigh").fit((descriptors - centre) / scales)
        projection = (pca.components_ / scales).T
        component_count = int(np.clip(row_count // MIN_DESCRIPTORS_PER_COMPONENT, 1, MAX_COMPONENT_COUNT))
        mixture = GaussianMixture(
            component_count, covariance_type="diag", reg_covar=1e-3, tol=0.05, random_state=0
        )
        mixture.fit((descriptors - centre) @ projection)
        return cls(
            centre=centre.astype(np.float32),
            projection=projection.astype(np.float32),
            weights=mixture.weights_.astype(np.float32),
            means=mixture.means_.astype(np.float32),
            variances=mixture.covariances_.astype(np.float32),
        )

    def encode_ranges(self, descriptors: Floats, row_ranges: Ints) -> Floats:
        """Return the Fisher vector of `descriptors[start:stop]` for each range. An empty range gives 0."""
        points = (descriptors - self.centre) @ self.projection
        # With columns 1, x and x squared, one product gives the log densities, and another the moments.
        powers = np.hstack([np.ones((len(points), 1), np.float32), points, points**2])
        precisions = 1 / self.variances
        intercepts = np.log(self.weights) - (np.log(self.variances) + self.means**2 * precisions).sum(1) / 2
        log_densities = powers @ np.column_stack([intercepts, self.means * precisions, -precisions / 2]).T
        responsibilities = softmax(log_densities, axis=1) if len(points) else log_densities
        responsibilities[responsibilities < MIN_RESPONSIBILITY] = 0
        moments = np.array(
            [responsibilities[start:stop].T @ powers[start:stop] for start, stop in row_ranges.tolist()]
        )
        counts, sums, square_sums = np.split(moments, [1, 1 + points.shape[1]], axis=2)

        mean_gradients = (sums - counts * self.means) * np.sqrt(precisions / self.weights[:, None])
        squared_deviations = square_sums - (2 * sums - counts * self.means) * self.means
        std_gradients = (squared_deviations * precisions - counts) / np.sqrt(2 * self.weights[:, None])
        vectors = np.concatenate([mean_gradients, std_gradients], axis=1).reshape(len(row_ranges), -1)
        # The signed square root of an L1-normalized vector has unit L2 norm.
        magnitudes = np.abs(vectors)
        l1_norms = np.maximum(magnitudes.sum(axis=1, keepdims=True), 1e-12)
        return np.copysign(np.sqrt(magnitudes / l1_norms), vectors)
