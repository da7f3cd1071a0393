"""Labels from files that ELAN, BORIS and Label Studio wrote, without kndar's export metadata."""

import json

import pytest
from pympi import Elan

from kndar import api
from tests.support import write_dataset


def build_elan_file(value="Phone call"):
    document = Elan.Eaf()
    document.add_linked_file("file:///C:/clips/ann-dash.parquet", mimetype="video/mp4", time_origin=1000)
    for tier, start_ms, end_ms, text in (
        ("hands", 1000, 3500, value),
        ("yawning", 5000, 6000, ""),
        ("notes", 0, 900, "dark"),
    ):
        document.add_tier(tier)
        document.add_annotation(tier, start_ms, end_ms, text)
    document.add_annotation("hands", 9000, 9500, "1")
    return Elan.to_string(document)


BORIS_EVENTS = (
    (12, "phone call"),
    (14.5, "phone call"),
    (15, "horn"),
    (16, "yawning"),
    (17, "yawning"),
    (20, "1"),
    (20.5, "1"),
)


def build_boris_file(events=BORIS_EVENTS):
    types_by_code = {
        "phone call": "State event",
        "yawning": "State event",
        "1": "State event",
        "horn": "Point event",
    }
    observation = {
        "file": {"1": ["/clips/ann-dash.parquet"]},
        "time offset": 10,
        "events": [[t_s, "", code, "", "", 3] for t_s, code in events],
    }
    behaviors = {
        index: {"code": code, "type": behavior_type}
        for index, (code, behavior_type) in enumerate(types_by_code.items())
    }
    return json.dumps({"behaviors_conf": behaviors, "observations": {"Monday": observation}})


def build_label_studio_file():
    regions = [
        {
            "id": "1_9000ms_9900ms",
            "value": {"ranges": [{"start": 49, "end": 108}], "timelinelabels": ["phone call"]},
        },
        {"value": {"start": 6, "end": 7, "labels": ["yawning"]}},
        {"value": {"start": 10, "end": 10.5, "labels": ["phone call"]}},
    ]
    annotated_task = {
        "data": {"video": "/data/upload/1/0a1b2c3d-ann-dash.parquet"},
        "annotations": [{"result": regions}, {"result": [], "was_cancelled": True}],
    }
    return json.dumps(
        [
            annotated_task,
            {"data": {"video": "bo-dash.parquet"}, "annotations": [], "predictions": [{"result": regions}]},
        ]
    )


BORIS_AGGREGATED_EVENTS = (
    "Observation id\tSubject\tBehavior\tBehavior type\tStart (s)\tStop (s)\tDuration (s)\n"
    "ann\t\tphone call\tSTATE\t2\t4.5\t2.5\n"
    "ann\t\tyawning\tSTATE\t6\t7\t1\nann\t\tphone call\tSTATE\t10\t10.5\t.5\n"
)


def write_labelled_dataset(directory, name, text):
    write_dataset(directory, {"ann": (), "bo": ()})
    (directory / "labels.txt").unlink()
    (directory / "classes.txt").write_text("1 phone call\n5 yawning\n")
    (directory / "labels").mkdir()
    (directory / name).write_text(text)
    return directory


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels/a.eaf", build_elan_file()),
        ("labels/a.boris", build_boris_file()),
        ("labels/a.json", build_label_studio_file()),
        ("labels.tsv", BORIS_AGGREGATED_EVENTS),
    ],
    ids=["elan", "boris", "label studio", "boris table"],
)
def test_inspect_any_tool_file_gives_same_labels_and_coverage(tmp_path, name, text):
    inspection = api.inspect(write_labelled_dataset(tmp_path, name, text))
    assert inspection.dataset.labels == [("ann", 1, 2, 4.5), ("ann", 5, 6, 7), ("ann", 1, 10, 10.5)]
    assert inspection.recordings["covered"].to_pylist() == ["all", "none"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.eaf", build_elan_file("phoen"), "'phoen', at 2 s of ann-dash.parquet, is not a class"),
        ("a.eaf", build_elan_file()[:200], "cannot be read"),
        ("a.boris", build_boris_file([(12, "yawning")]), "yawning starts at 2 s of Monday, and never stops"),
        ("a.json", '{"a": 1}', "cannot be read"),
    ],
    ids=["misspelt", "truncated", "unpaired", "other JSON"],
)
def test_inspect_invalid_tool_file_raises_with_name_and_cause(tmp_path, name, text, cause):
    with pytest.raises(api.InputError, match=f"{name}: .*{cause}"):
        api.inspect(write_labelled_dataset(tmp_path, f"labels/{name}", text))
