from datetime import date

import pytest

from kndar.core.errors import InputError
from kndar.datasets.classes import Classes
from kndar.datasets.dataset import Dataset, Recording
from kndar.datasets.selection import Selection

TRIPS = [
    ("Ann", "2027-01-03 23:59"),
    ("Ann", "2027-01-04"),
    ("Ann", "2027-01-10T23:30-08:00"),
    ("Bo", "4/1/2027"),
]
DATASET = Dataset(
    "dataset",
    tuple(
        Recording(video_id, driver, (), details={"started_at": started_at})
        for video_id, (driver, started_at) in enumerate(TRIPS)
    ),
    Classes({}),
)
WEEK = (date(2027, 1, 4), date(2027, 1, 10))


def test_selection_driver_and_dates_returns_matching_recordings():
    selected = Selection(["ann"], *WEEK).apply_to(DATASET)
    assert [recording.video_id for recording in selected.recordings] == [1, 2]


def test_selection_without_filters_returns_all_recordings():
    assert Selection().apply_to(DATASET).recordings == DATASET.recordings


@pytest.mark.parametrize(
    ("selection", "cause"),
    [
        (Selection(["cy"]), "no driver cy"),
        (Selection((), *WEEK), "recording 3 is '4/1/2027'"),
        (Selection(["Ann"], date(2028, 1, 1)), "no selected recording started from 2028-01-01"),
    ],
)
def test_selection_invalid_filter_raises_its_cause(selection, cause):
    with pytest.raises(InputError, match=cause):
        selection.apply_to(DATASET)
