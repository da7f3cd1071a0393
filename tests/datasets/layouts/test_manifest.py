import math
import unicodedata

import numpy as np
import pytest

from kndar import api
from kndar.config import DatasetSettings
from kndar.core.errors import InputError
from kndar.datasets.dataset import VideoOverrides
from kndar.datasets.loader import load_dataset
from kndar.datasets.time_steps import compute_step_targets

MANIFEST = "video_id,driver,view,path\n1,ann,dash,v/a.mp4\n2,bo,dash,v/b.mp4\n3,cy,dash,v/c.mp4\n"
SPREADSHEET_MANIFEST = (
    "\ufeffFleet export;;\r\n\r\nPath;Video ID;Driver;View;Kind;Offset (s);Mirrored;Vehicle\r\n"
    "v\\b.mp4;007;ann;Dash;Video;1:00;TRUE;van\r\n;;;\r\nv\\a.mp4; 007 ;ann;dash;;-0,5;;\r\n"
)
DEFAULT_DATASET_SETTINGS = DatasetSettings()
PRESET_SETTINGS = DatasetSettings(classes="aicity2024")
PARTLY_LABELLED_FILES = {
    "labels_txt": "1 4 1 2\n2 4 1 2\n",
    "reviewed_csv": "video_id,start_s,end_s\n2,2,3\n",
}


def write_and_load(directory, settings=DEFAULT_DATASET_SETTINGS, **files):
    """Write and load a dataset. A keyword such as `labels_txt` is the content of the file `labels.txt`."""
    (directory / "v").mkdir(exist_ok=True)
    for name in "abc":
        (directory / f"v/{name}.mp4").touch()
    for name, text in ({"recordings_csv": MANIFEST} | files).items():
        (directory / name.replace("_", ".")).write_text(text, newline="")
    return load_dataset(str(directory), settings)


def test_manifest_invalid_flag_raises_with_line(tmp_path):
    with pytest.raises(InputError, match="line 4: mirrored is 'WAHR'"):
        write_and_load(tmp_path, recordings_csv=SPREADSHEET_MANIFEST.replace("TRUE", "WAHR"))


def test_manifest_spreadsheet_export_is_parsed(tmp_path):
    [recording] = write_and_load(tmp_path, recordings_csv=SPREADSHEET_MANIFEST).recordings
    assert recording.video_id == "007"
    assert recording.details == {"vehicle": "van"}
    assert [(source.uri, source.view, source.offset_s, source.mirrored) for source in recording.sources] == [
        (f"{tmp_path}/v/a.mp4", "dash", -0.5, False),
        (f"{tmp_path}/v/b.mp4", "dash", 60, True),
    ]


def test_manifest_driver_with_two_spellings_uses_first(tmp_path):
    manifest = MANIFEST.replace("ann", "Zoë Lee").replace(
        "bo", "zoe\N{COMBINING DIAERESIS}\N{NO-BREAK SPACE}LEE"
    )
    dataset = write_and_load(tmp_path, recordings_csv=manifest)
    assert [recording.driver for recording in dataset.recordings] == ["Zoë Lee", "Zoë Lee", "cy"]


def test_load_dataset_reviewed_spans_limit_covered_time(tmp_path):
    dataset = write_and_load(tmp_path, **PARTLY_LABELLED_FILES)
    assert [recording.covered_spans for recording in dataset.recordings] == [((0, math.inf),), ((1, 3),), ()]


def test_compute_step_targets_uncovered_time_is_unknown(tmp_path):
    dataset = write_and_load(tmp_path, **PARTLY_LABELLED_FILES)
    targets = [
        compute_step_targets(recording, [4], np.arange(4.0)).tolist() for recording in dataset.recordings
    ]
    assert targets == [[0, 1, 0, 0], [-1, 1, 0, -1], [-1, -1, -1, -1]]


def test_load_dataset_preset_without_class_0_treats_it_as_background(tmp_path):
    assert write_and_load(tmp_path, PRESET_SETTINGS, labels_txt="1 0 0 1\n1 1 1 2").labels == [(1, 1, 1, 2)]


def test_load_dataset_class_file_overrides_preset(tmp_path):
    dataset = write_and_load(tmp_path, PRESET_SETTINGS, labels_txt="1 0 0 1\n1 1 1 2", classes_txt="1 waving")
    assert dataset.classes.names == {1: "waving"}


def test_load_dataset_unusable_rows_are_skipped_with_warnings(tmp_path):
    dataset = write_and_load(
        tmp_path,
        recordings_csv=MANIFEST + "4,di,dash,missing.mp4\n",
        labels_txt="9 1 0 1\n1 1 2 2\n1 1 3 4\n1 1 3 4",
    )
    assert dataset.labels == [(1, 1, 3, 4)]
    assert [problem.line for problem in dataset.problems] == [5, 1, 2, 4]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"recordings_csv": "video_id,view,path\n1,dash,a.mp4"}, "no header line names driver"),
        ({"recordings_csv": MANIFEST + "1,bo,rear,v/b.mp4"}, "line 5: recording 1 has the driver 'ann'"),
        ({"recordings_csv": MANIFEST + "1,ann,dash,v/b.mp4"}, "line 5: .* give their offset_s"),
        ({"classes_txt": "1 a", "labels_txt": "1 2 0 1"}, "line 1: class 2 is not among"),
    ],
)
def test_load_dataset_inconsistent_files_raise_their_cause(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        write_and_load(tmp_path, **files)


def inspect_manifest(directory, text):
    (directory / "recordings.csv").write_text(text)
    return api.inspect(directory).dataset


def test_manifest_full_width_view_name_is_normalized(tmp_path):
    full_width_offset = ord("\N{FULLWIDTH LATIN CAPITAL LETTER A}") - ord("A")
    view = "".join(chr(ord(letter) + full_width_offset) for letter in "Dash")
    dataset = inspect_manifest(tmp_path, f"video_id,driver,view,path\n1,a,{view},a.mp4\n2,a,dash,b.mp4")
    assert {source.view for source in dataset.sources} == {"dash"}


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_manifest_accented_view_name_is_composed(tmp_path, form):
    view = unicodedata.normalize(form, "côté")
    [source] = inspect_manifest(tmp_path, f"video_id,driver,view,path\n1,ann,{view},a.mp4").sources
    assert source.view == "côté"


@pytest.mark.parametrize(
    ("cells", "expected"), [("-90°,16:09:00,2", VideoOverrides(270, 16 / 9, 2)), (",,", VideoOverrides())]
)
def test_manifest_video_columns_are_parsed_as_overrides(tmp_path, cells, expected):
    text = f"video_id,driver,view,path,rotation_deg,aspect,video_track\n1,ann,dash,a.mp4,{cells}"
    [source] = inspect_manifest(tmp_path, text).sources
    assert source.video_overrides == expected


def test_manifest_day_first_start_time_warns_with_line(tmp_path):
    rows = "1,ann,dash,a.mp4,2027/1/31 8:00\n2,ann,dash,b.mp4,31.01.2027"
    dataset = inspect_manifest(tmp_path, f"video_id,driver,view,path,started_at\n{rows}")
    assert [problem.line for problem in dataset.problems if "started_at" in problem.cause] == [3]
