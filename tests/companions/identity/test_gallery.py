import numpy as np
import pytest

from kndar.companions.identity.gallery import EnrolledPerson, Gallery, ImpostorScores

UNIFORM_SCORES = ImpostorScores(top_scores=tuple(np.linspace(1, 0, 1001)), total_count=1000)


@pytest.fixture
def gallery():
    return Gallery({"José Díaz": EnrolledPerson.from_embeddings(np.eye(4, dtype=np.float32))}, threshold=0)


def test_compute_threshold_for_small_gallery_equals_that_for_ten_people():
    assert UNIFORM_SCORES.compute_threshold(1, 0.1) == UNIFORM_SCORES.compute_threshold(10, 0.1)


@pytest.mark.parametrize("gallery_size", [10, 100])
def test_compute_threshold_for_larger_gallery_maintains_false_accept_rate(gallery_size):
    threshold = UNIFORM_SCORES.compute_threshold(gallery_size, false_accept_rate=0.1)
    assert threshold == pytest.approx(0.9 ** (1 / gallery_size))


def test_find_enrolled_name_with_other_case_spacing_and_unicode_form_returns_name(gallery):
    assert gallery.find_enrolled_name(" jose\u0301  DÍAZ") == "José Díaz"


def test_find_enrolled_name_with_partial_name_returns_none(gallery):
    assert gallery.find_enrolled_name("José") is None
