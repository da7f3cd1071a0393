import json
from pathlib import Path

import pytest

from kndar.companions.gaze.annotations import read_annotations
from kndar.core.errors import InputError
from tests.support import get_test_data_path


def read_goo_entries():
    return json.loads(Path(get_test_data_path("gaze/annotations.json")).read_text())


def write_entries(directory, entries):
    (directory / "annotations.json").write_text(json.dumps(entries))


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"gazeIdx": 999}, "entry 2: gazeIdx is 999"),
        ({"hx": "left"}, "entry 2: hx: input should be a valid number"),
        ({"gaze_cx": 1900}, "entry 2: the head or the gaze point is outside"),
    ],
)
def test_read_annotations_with_invalid_entry_names_entry_and_cause(tmp_path, overrides, expected_message):
    first_entry, second_entry, *_ = read_goo_entries()
    write_entries(tmp_path, [first_entry, second_entry | overrides])
    with pytest.raises(InputError, match=expected_message):
        read_annotations(str(tmp_path))


def test_read_annotations_with_two_spellings_of_driver_returns_one_person(tmp_path):
    entry = read_goo_entries()[0]
    write_entries(tmp_path, [entry | {"driver": name} for name in ("Ann", " ann.")])
    assert [annotation.person for annotation in read_annotations(str(tmp_path))] == ["ann", "ann"]


def test_read_annotations_of_goo_includes_occluded_objects():
    annotations = read_annotations(get_test_data_path("gaze"))
    occluded_annotations = [annotation for annotation in annotations if annotation.gazed_box_index is None]
    assert len(annotations) == 125
    assert len(occluded_annotations) == 17


def test_read_annotations_of_goo_normalizes_boxes():
    annotation = read_annotations(get_test_data_path("gaze"))[0]
    assert annotation.gazed_box * (640, 480, 640, 480) == pytest.approx([226, 328, 260, 339])
