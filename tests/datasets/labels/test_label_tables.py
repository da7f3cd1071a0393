import pytest

from kndar import api
from kndar.core.errors import InputError

EXPECTED_LABELS = [(1, 2, 3.5, 6), (1, 1, 70, 75)]


@pytest.fixture
def dataset_directory(tmp_path):
    rows = "1,ann,dash,cards/a.mp4,0\n1,ann,dash,cards/b.MP4,60"
    (tmp_path / "recordings.csv").write_text(f"video_id,driver,view,path,offset_s\n{rows}")
    (tmp_path / "classes.txt").write_text("1 texting\n2 phone call\n3 drinking")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.tsv", "1\t2\t3.5\t6\n1\t1\t70\t75"),
        ("labels.csv", "class_id,video_id,start_s,stop_s\n2,1,3.5,6\n1,1,70,75"),
        ("labels.csv", "video,label,start (ms),endMs\n1,2,3500,6000\n1,1,70000,75000"),
        ("labels.csv", "video_id,label,start,end\n1,Phone Call,3.5,6\n1,texting,70,75"),
        ("labels.csv", "file,class,from,to\ncards\\a.mp4,2,3.5,6\nb,1,10,15"),
    ],
)
def test_inspect_label_table_with_column_aliases_gives_same_labels(dataset_directory, name, text):
    (dataset_directory / name).write_text(text)
    inspection = api.inspect(dataset_directory)
    assert inspection.dataset.labels == EXPECTED_LABELS
    assert inspection.as_json()["unlabelled_classes"] == ["drinking"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"labels.csv": "video_id,class_id,start_frame,end_frame\n1,2,105,180"}, "line 1: .* not frames"),
        ({"labels.csv": "class_id,video_id,start_s,duration\n2,1,3,6"}, "has no end_s"),
        ({"labels.csv": "klasse,film,anfang,ende\n2,1,3,6"}, "has no video_id"),
        ({"labels.csv": "video_id,label,start,end\n1,smoking,3,6"}, "line 2: class_id is 'smoking'"),
        (
            {"labels.csv": "1,2,3,6", "labels.txt": "1 1 3 6"},
            r"labels\.txt and .*labels\.csv contain different",
        ),
        ({"labels.xlsx": "PK"}, "labels are read only from"),
    ],
)
def test_inspect_ambiguous_label_table_raises_its_cause(dataset_directory, files, cause):
    for name, text in files.items():
        (dataset_directory / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        api.inspect(dataset_directory)


@pytest.mark.parametrize(
    ("review", "expected"),
    [
        ("2,24.9,30,rejected", [(1, 10, 25)]),
        ("1,24,30,rejected", [(1, 10, 24)]),
        ("1,11,25,rejected", []),
        ("1,12,15,confirmed", [(1, 10, 25)]),
        ("1,24,30,confirmed", [(1, 10, 30)]),
        ("1,11,22,corrected", [(1, 11, 22)]),
        ("2,24,30,confirmed", [(1, 10, 24), (2, 24, 30)]),
        ("2,10,24,corrected", [(2, 10, 24)]),
    ],
)
def test_inspect_review_overlapping_label_changes_only_reviewed_span(dataset_directory, review, expected):
    (dataset_directory / "labels.txt").write_text("1 1 10 25")
    (dataset_directory / "reviews").mkdir()
    (dataset_directory / "reviews/a.csv").write_text(f"video_id,class_id,start_s,end_s,review\n1,{review}")
    assert [
        (label.class_id, *label.span) for label in api.inspect(dataset_directory).dataset.labels
    ] == expected
