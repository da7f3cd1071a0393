from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kndar import api
from kndar.config import DEFAULT_SETTINGS
from kndar.datasets.cameras.file_names import parse_camera_view, parse_start_time
from kndar.datasets.dataset import DatasetLayout
from kndar.datasets.layouts.video_directory import read_video_directory
from kndar.datasets.loader import load_dataset
from kndar.storage.filesystem import FileInfo

START_TIME = datetime(2027, 1, 4, 8, 15)


@pytest.mark.parametrize(
    ("path", "expected_view"),
    [
        ("20270104_081500_NF.mp4", "front"),
        ("20270104_081500_EI.mp4", "cabin"),
        ("2027_0104_081500_0012R.MP4", "rear"),
        ("20270104081500_000012.MP4", "cabin"),
        ("NO20270104-081500-000012F.MP4", "front"),
        ("Interior/2027-01-04 08-15-00.mov", "cabin"),
        ("road/270104_081500.avi", "front"),
        ("ch02_20270104081500.dav", "channel_2"),
    ],
)
def test_file_name_dashcam_convention_gives_start_time_and_view(path, expected_view):
    assert parse_start_time(path) == START_TIME
    assert parse_camera_view(path) == expected_view


def write_video_files(tmp_path, *names):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_bytes(b"not opened")
    return tmp_path


VIDEO_PATHS = (
    "van/20270104_081500_NI.mp4",
    "van/20270104_081500_NF.mp4",
    "van/20270104_081600_NI.mp4",
    "van/20270104_170000_NI.mp4",
    "car/20270104_081500_NI.mp4",
)


def test_load_dataset_consecutive_files_of_one_vehicle_form_one_trip(tmp_path):
    recordings = load_dataset(write_video_files(tmp_path, *VIDEO_PATHS), DEFAULT_SETTINGS.dataset).recordings
    assert {
        recording.video_id: (
            recording.driver,
            [(source.view, source.offset_s) for source in recording.sources],
        )
        for recording in recordings
    } == {
        "car/20270104_081500": ("car", [("cabin", 0)]),
        "van/20270104_081500": ("van", [("cabin", 0), ("cabin", 60), ("front", 0)]),
        "van/20270104_170000": ("van", [("cabin", 0)]),
    }


@given(st.lists(st.integers(0, 200), unique=True, min_size=1, max_size=12), st.data())
def test_read_video_directory_any_arrival_order_preserves_trips_and_times(offsets_min, data):
    start_times = [START_TIME + timedelta(minutes=offset) for offset in offsets_min]
    expected_times = {f"/r/van/{start_time:%Y%m%d_%H%M%S}_NI.mp4": start_time for start_time in start_times}
    pending_uris = list(expected_times)
    assignments = {}
    while pending_uris:
        batch_size = data.draw(st.integers(1, len(pending_uris)))
        files = dict.fromkeys(pending_uris[:batch_size], FileInfo(size_bytes=1, version="1"))
        pending_uris = pending_uris[batch_size:]
        recordings, new_assignments = read_video_directory(
            "/r", files, assignments, read_header=lambda uri: None
        )
        assert assignments.items() <= new_assignments.items()
        assignments = new_assignments
    actual_times = [
        (source.uri, recording.started_at + timedelta(seconds=source.offset_s))
        for recording in recordings
        for source in recording.sources
    ]
    assert sorted(actual_times) == sorted(expected_times.items())


@pytest.mark.parametrize(
    "roster",
    [
        "vehicle,driver,from,to\nvan,ann,2027-01-04 06:00,2027-01-04 12:00\nvan,bob,2027-01-04 12:00,\n",
        "Shifts\n\nDriver;Vehicle;From;To\r\nann;VAN;;2027/1/4 12:00 pm\r\n;;;\r\n"
        "bob;Van;2027-01-04T12:00:00;2027-01-04\r\n",
    ],
)
def test_roster_time_ranges_assign_drivers_without_changing_ids(tmp_path, roster):
    (write_video_files(tmp_path, *VIDEO_PATHS) / "roster.csv").write_text(roster)
    assert [
        (recording.video_id, recording.driver) for recording in api.inspect(tmp_path).dataset.recordings
    ] == [
        ("car/20270104_081500", "car"),
        ("van/20270104_081500", "ann"),
        ("van/20270104_170000", "bob"),
    ]


def test_roster_vehicle_with_other_case_and_punctuation_matches(tmp_path):
    (write_video_files(tmp_path, *VIDEO_PATHS) / "roster.csv").write_text(
        "vehicle,driver\nVan.,ann\ncra,bob\n"
    )
    dataset = api.inspect(tmp_path).dataset
    assert [recording.driver for recording in dataset.recordings] == ["car", "ann", "ann"]


def test_roster_unknown_vehicle_warns_with_line(tmp_path):
    (write_video_files(tmp_path, *VIDEO_PATHS) / "roster.csv").write_text(
        "vehicle,driver\nVan.,ann\ncra,bob\n"
    )
    [problem] = api.inspect(tmp_path).dataset.problems
    assert "line 3: no directory is named 'cra'" in problem.as_json()["message"]


def test_roster_two_drivers_for_one_trip_raises(tmp_path):
    (write_video_files(tmp_path, *VIDEO_PATHS) / "roster.csv").write_text(
        "vehicle,driver\nvan,ann\nvan,bob\n"
    )
    with pytest.raises(api.InputError, match=r"roster.csv, line 3: line 2 gives the trip van/"):
        api.inspect(tmp_path)


def write_inferred_files(directory):
    """Write the manifest and the class file that `inspect` infers, and return the inferred dataset."""
    return api.inspect(
        directory, write_manifest=directory / "recordings.csv", write_classes=directory / "classes.txt"
    ).dataset


def test_inspect_written_manifest_loads_same_recordings(tmp_path):
    inferred = write_inferred_files(write_video_files(tmp_path, *VIDEO_PATHS))
    reloaded = api.inspect(tmp_path).dataset
    assert reloaded.layout is DatasetLayout.MANIFEST
    assert reloaded.recordings == inferred.recordings


def test_inspect_written_class_file_loads_default_classes(tmp_path):
    write_inferred_files(write_video_files(tmp_path, *VIDEO_PATHS))
    classes = api.inspect(tmp_path).dataset.classes
    assert classes.names[6] == "eyes closed"
    assert classes.tracks[6] == "eyes"


def test_inspect_line_appended_to_written_class_file_adds_class(tmp_path):
    write_inferred_files(write_video_files(tmp_path, *VIDEO_PATHS))
    with open(tmp_path / "classes.txt", "a") as file:
        file.write("20 smoking; Description: smoking a cigarette\n")
    classes = api.inspect(tmp_path).dataset.classes
    assert classes.names[20] == "smoking"
    assert classes.descriptions == {20: "smoking a cigarette"}


def test_inspect_existing_output_files_raises(tmp_path):
    write_inferred_files(write_video_files(tmp_path, *VIDEO_PATHS))
    with pytest.raises(api.InputError, match="already exists"):
        write_inferred_files(tmp_path)


def test_inspect_dashcam_name_containing_id_is_not_aicity_layout(tmp_path):
    names = [f"van/VID_2027_01_04_08{minute}00_rear.mp4" for minute in (15, 16)]
    [trip] = api.inspect(write_video_files(tmp_path, *names)).dataset.recordings
    assert trip.video_id == "van/20270104_081500"
    assert len(trip.sources) == 2
