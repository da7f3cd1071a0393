"""The challenge's real annotation files, with empty videos that have the matching names."""

import re
import shutil
from pathlib import Path

import pytest

from kndar.config import DatasetSettings
from kndar.core.errors import InputError
from kndar.datasets.loader import load_dataset
from kndar.outputs.tables.submission import read_predictions
from tests.support import get_test_data_path

VIEWS = ("Dashboard", "Rear_view", "Right_side_window")
# Their 2024 annotation files have a wrong driver id, in the rows or in the file name.
MISTYPED_DRIVERS = (93439, 79775, 47158)


def create_dataset(directory, edition, *drivers):
    """Copy the annotation files of `drivers`, or of all drivers, and create an empty file for each video."""
    for file in Path(get_test_data_path(f"aicity/annotations/{edition}")).iterdir():
        driver = re.search(r"\d+", file.name)[0]
        if not drivers or int(driver) in drivers:
            driver_directory = directory / f"user_id_{driver}"
            driver_directory.mkdir(parents=True)
            shutil.copyfile(file, driver_directory / file.name)
            for take in set(re.findall(r"\d{5}_(\d+)", file.read_text())):
                for view in VIEWS:
                    (driver_directory / f"{view}_user_id_{driver}_NoAudio_{take}.MP4").touch()
    return directory


def load_directory(directory, labels=None):
    return load_dataset(str(directory), DatasetSettings(), labels)


def get_spans(dataset, video_id, class_id):
    return [
        label.span for label in dataset.labels if label.video_id == video_id and label.class_id == class_id
    ]


@pytest.mark.parametrize(
    ("edition", "driver_count", "class_count"),
    [("2022", 5, 18), ("syndd1", 14, 18), ("2023", 17, 15), ("2024", 49, 15)],
)
def test_load_dataset_any_edition_has_expected_counts(tmp_path, edition, driver_count, class_count):
    dataset = load_directory(create_dataset(tmp_path, edition))
    assert len(dataset.recordings) == 2 * driver_count
    assert len(dataset.classes.names) == class_count
    assert all(len(recording.sources) == len(VIEWS) for recording in dataset.recordings)
    assert all(abs(len(recording.labels) - class_count) <= 3 for recording in dataset.recordings)


def test_load_dataset_2022_annotations_match_original_label_table(tmp_path):
    from_csv = load_directory(create_dataset(tmp_path, "2022"))
    from_text = load_directory(tmp_path, get_test_data_path("aicity/annotations/2022_A1.txt"))
    assert len(from_text.labels) == 179
    # The label file follows the dashboard rows, which the other two views outvote once.
    assert set(from_csv.labels) ^ set(from_text.labels) == {(4938100, 4, 272, 295), (4938100, 4, 272, 294)}
    assert from_csv.labels[0] == (2402603, 10, 8, 31)


@pytest.mark.parametrize(
    ("edition", "driver", "expected_spans"),
    [
        ("2023", 83756, {(8375603, 7): [(302, 312)], (8375603, 9): [(422, 426)]}),
        ("2024", 98389, {(9838905, 13): [(447, 453)], (9838907, 13): [(448, 453)]}),
    ],
)
def test_load_dataset_disagreeing_views_are_merged(tmp_path, edition, driver, expected_spans):
    dataset = load_directory(create_dataset(tmp_path, edition, driver))
    for (video_id, class_id), expected in expected_spans.items():
        assert get_spans(dataset, video_id, class_id) == expected


def test_load_dataset_disagreeing_views_are_reported(tmp_path):
    dataset = load_directory(create_dataset(tmp_path, "2024", 98389))
    assert any("disagree" in problem.cause for problem in dataset.problems)


def test_load_dataset_segment_containing_others_is_skipped(tmp_path):
    dataset = load_directory(create_dataset(tmp_path, "2024", 25432, 50921))
    assert get_spans(dataset, 2543205, 10) == []
    assert get_spans(dataset, 5092105, 1) == []
    assert get_spans(dataset, 2543205, 3) == [(65, 78)]


def test_load_dataset_segment_containing_others_is_reported(tmp_path):
    dataset = load_directory(create_dataset(tmp_path, "2024", 25432, 50921))
    lines = [problem.line for problem in dataset.problems if "other segments" in problem.cause]
    assert lines == [3, 35, 67, 12, 44, 76]


def test_load_dataset_mistyped_driver_labels_only_videos_in_same_directory(tmp_path):
    single_driver = load_directory(create_dataset(tmp_path / "single", "2024", 98389))
    dataset = load_directory(create_dataset(tmp_path / "all", "2024", 98389, *MISTYPED_DRIVERS))
    assert [label for label in dataset.labels if label.video_id // 100 == 98389] == single_driver.labels
    assert all(len(recording.labels) == 15 for recording in dataset.recordings)


def test_load_dataset_mistyped_driver_is_reported(tmp_path):
    dataset = load_directory(create_dataset(tmp_path, "2024", 98389, *MISTYPED_DRIVERS))
    reported_drivers = {int(re.findall(r"\d+", problem.file)[-1]) for problem in dataset.problems}
    assert reported_drivers >= set(MISTYPED_DRIVERS)


def test_load_dataset_annotation_file_without_header_gives_same_labels(tmp_path):
    expected_labels = load_directory(create_dataset(tmp_path, "2022", 24026)).labels
    file = tmp_path / "user_id_24026/user_id_24026.csv"
    _, body = file.read_text().split("\n", 1)
    file.write_text(body.replace(",", ";"))
    assert load_directory(tmp_path).labels == expected_labels


def test_load_dataset_mixed_editions_raises(tmp_path):
    with pytest.raises(InputError, match="different actions"):
        load_directory(create_dataset(create_dataset(tmp_path, "2022", 24026), "2024", 25432))


@pytest.mark.parametrize("listing", ["2022_A2_video_ids.csv", "2024_A2_video_ids.csv"])
def test_load_dataset_video_ids_file_supplies_ids(tmp_path, listing):
    text = Path(
        shutil.copyfile(get_test_data_path(f"aicity/listings/{listing}"), tmp_path / "video_ids.csv")
    ).read_text()
    expected = {
        int(line.split(",")[0]): sorted(re.findall(r"\w+\.MP4", line)) for line in text.splitlines()[1:]
    }
    for name in re.findall(r"\w+\.MP4", text):
        (tmp_path / name).touch()
    dataset = load_directory(tmp_path)
    assert {
        recording.video_id: [Path(source.uri).name for source in recording.sources]
        for recording in dataset.recordings
    } == expected
    assert not dataset.ids_assigned


@pytest.mark.parametrize(
    ("listing", "recording_count"), [("2022_A1_videos.txt", 10), ("syndd1_videos.txt", 28)]
)
def test_load_dataset_real_file_names_group_into_recordings(tmp_path, listing, recording_count):
    for name in Path(get_test_data_path(f"aicity/listings/{listing}")).read_text().split():
        (tmp_path / name).with_suffix(".MP4").touch()
    dataset = load_directory(tmp_path)
    assert [len(recording.sources) for recording in dataset.recordings] == [len(VIEWS)] * recording_count
    assert not dataset.problems


def test_load_dataset_ordinal_ids_with_wrong_count_raises(tmp_path):
    (create_dataset(tmp_path, "2022", 24026) / "labels.txt").write_text("1 3 0 5\n")
    with pytest.raises(InputError, match=r"add a video_ids\.csv"):
        load_directory(tmp_path)


@pytest.mark.parametrize("name", ["2022.txt", "2023.txt", "2024_with_scores.txt"])
def test_read_predictions_real_submission_returns_every_line(name):
    lines = Path(get_test_data_path(f"aicity/submissions/{name}")).read_text().strip().splitlines()
    assert read_predictions(get_test_data_path(f"aicity/submissions/{name}")) == [
        tuple(map(float, line.split()[:4])) for line in lines
    ]


CHALLENGE_NAMES = [f"{view}_user_id_24026_NoAudio_3.MP4" for view in VIEWS]


def touch_files(directory, paths):
    for path in paths:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).touch()
    return directory


def list_source_names(dataset):
    return sorted(Path(source.uri).name for source in dataset.sources)


@pytest.mark.parametrize("other_count", [1, 3])
def test_load_dataset_one_challenge_like_name_keeps_every_video(tmp_path, other_count):
    names = [*(f"20270104_08{minute:02}00_NI.mp4" for minute in range(other_count)), "dashcam_id7_01.mp4"]
    assert list_source_names(load_directory(touch_files(tmp_path, names))) == names


def test_load_dataset_stored_assignments_keep_video_directory_layout(tmp_path):
    assignments = load_directory(touch_files(tmp_path, ["20270104_080000_NI.mp4"])).file_assignments
    touch_files(tmp_path, ["dashcam_id7_01.mp4", "dashcam_id7_02.mp4"])
    dataset = load_dataset(str(tmp_path), DatasetSettings(), file_assignments=assignments)
    assert len(dataset.sources) == 3


@pytest.mark.parametrize("name", ["preview.mp4", "preview.webm", "preview.h264"])
def test_load_dataset_other_video_in_challenge_layout_reports_it(tmp_path, name):
    dataset = load_directory(touch_files(tmp_path, [*CHALLENGE_NAMES, name]))
    assert [Path(problem.file).name for problem in dataset.problems] == [name]


def test_load_dataset_annotation_file_with_mostly_other_videos_keeps_challenge_layout(tmp_path):
    touch_files(create_dataset(tmp_path, "2022", 24026), [f"clips/{index}.mp4" for index in range(9)])
    assert [recording.driver for recording in load_directory(tmp_path).recordings] == ["24026", "24026"]


def test_load_dataset_store_inside_dataset_ignores_its_videos(tmp_path):
    renders = [f"store/renders/{'a' * 24}/{digit * 24}.mp4" for digit in "1234"]
    dataset = load_directory(touch_files(tmp_path, [*CHALLENGE_NAMES, "store/store.json", *renders]))
    assert list_source_names(dataset) == CHALLENGE_NAMES
    assert not dataset.problems
