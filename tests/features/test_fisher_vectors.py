import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from kndar.features.fisher_vectors import Codebook

FINITE_DIFFERENCE = 1e-5


@pytest.fixture(scope="module")
def codebook_and_descriptors():
    rng = np.random.default_rng(0)
    codebook = Codebook.fit(rng.normal(size=(40, 6)) * [1, 2, 3, 4, 5, 6], has_uniform_units=False)
    return codebook, rng.normal(1, 2, (7, 6)).astype(np.float32)


def compute_numerical_gradient(codebook, descriptors, stds):
    """Return central differences of scikit-learn's log-likelihood, by each mean and then each std."""

    def compute_log_likelihood(parameters):
        mixture = GaussianMixture(len(codebook.weights), covariance_type="diag")
        mixture.weights_ = codebook.weights
        mixture.means_, perturbed_stds = np.split(parameters, 2, axis=1)
        mixture.precisions_cholesky_ = 1 / perturbed_stds
        return mixture.score_samples((descriptors - codebook.centre) @ codebook.projection).sum()

    parameters = np.hstack([codebook.means, stds])
    perturbations = FINITE_DIFFERENCE * np.eye(parameters.size).reshape(-1, *parameters.shape)
    differences = [
        compute_log_likelihood(parameters + perturbation) - compute_log_likelihood(parameters - perturbation)
        for perturbation in perturbations
    ]
    return np.reshape(differences, parameters.shape)


def test_codebook_fit_40_rows_of_6_gives_4_components_of_3(codebook_and_descriptors):
    codebook, _ = codebook_and_descriptors
    assert codebook.means.shape == (4, 3)


def test_encode_ranges_all_rows_equals_normalized_log_likelihood_gradient(codebook_and_descriptors):
    codebook, descriptors = codebook_and_descriptors
    stds = np.sqrt(codebook.variances, dtype=float)
    gradient = compute_numerical_gradient(codebook, descriptors, stds)
    gradient *= np.hstack([stds, stds / 2**0.5]) / np.sqrt(codebook.weights)[:, None]
    expected = np.sign(gradient) * np.sqrt(np.abs(gradient))
    [vector] = codebook.encode_ranges(descriptors, np.array([[0, len(descriptors)]]))
    assert np.sort(vector) == pytest.approx(np.sort(expected.ravel()) / np.linalg.norm(expected), abs=5e-3)


def test_encode_ranges_empty_range_gives_zeros(codebook_and_descriptors):
    codebook, descriptors = codebook_and_descriptors
    _, vector = codebook.encode_ranges(descriptors, np.array([[0, 7], [3, 3]]))
    assert not vector.any()
