"""The report of a real run, in headless Chromium."""

import csv
import shutil
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kndar import api
from kndar.core.spans import WHOLE_RECORDING
from kndar.core.types import Event, Segment, Span, Stream
from kndar.datasets.classes import EDITIONS, Classes
from kndar.datasets.dataset import Dataset, Recording
from kndar.features.base import describe_column
from kndar.features.columns import Column
from kndar.outputs.report.page import render_page
from kndar.outputs.run_results import Explanation, RecordingResult, RunResults
from kndar.outputs.tables.rates import build_rates_table
from kndar.pipeline.publishing.metrics import compute_run_metrics
from tests.support import DEFAULT_ACTIONS, build_skeleton_table, get_test_data_path, write_dataset

SCRIPT = "</script><script>window.ran=1</script>"
FORMULA = "=1+1"


@pytest.fixture
def open_report(browser):
    """A function that opens a report file. A script error or a network request fails the test."""
    page = browser.new_page(offline=True)
    errors = []

    def record_network_request(request):
        if not request.url.startswith(("file:", "data:")):
            errors.append(request.url)

    def open_file(path):
        page.goto(Path(path).as_uri())
        return page

    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", record_network_request)
    yield open_file
    page.close()
    assert errors == []


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("report")


@pytest.fixture(scope="module")
def prediction(cluster, directory):
    """Three recordings of one driver, of which `c` is shifted and mostly occluded, and a corrupt fourth."""
    training_dataset = write_dataset(directory / "train", dict.fromkeys(("ann", "bo"), DEFAULT_ACTIONS))
    test_dataset = write_dataset(
        directory / "test", {"a": DEFAULT_ACTIONS, "b": ((2, 4, 8),), "c": (), "d": ()}
    )
    for dataset in (training_dataset, test_dataset):
        Path(dataset, "classes.txt").write_text(f"1 {SCRIPT}\n2 {FORMULA}\n")
    manifest = (directory / "test/recordings.csv").read_text()
    for video_id, driver in zip("abcd", (SCRIPT, SCRIPT, SCRIPT, FORMULA), strict=True):
        manifest = manifest.replace(f"{video_id},{video_id},", f"{video_id},{driver},")
    (directory / "test/recordings.csv").write_text(manifest)
    table = build_skeleton_table(())
    nan_after_10_s = np.where(table["t_s"].to_numpy() < 10, 0, np.nan)
    shifted_columns = {}
    for name in table.drop_columns("t_s").column_names:
        shift_px = 200 if name.endswith("_x") else 0
        shifted_columns[name] = table[name].to_numpy() + nan_after_10_s + shift_px
    pq.write_table(pa.table({"t_s": table["t_s"], **shifted_columns}), directory / "test/c-dash.parquet")
    (directory / "test/d-dash.parquet").write_text("broken")
    return api.run(training_dataset, test_dataset, out=directory / "store")


@pytest.fixture
def page(prediction, open_report):
    return open_report(prediction.report)


def read_column(page, section_id, title):
    """Return the cells of the first column in a section whose heading starts with `title`."""
    headings = page.locator(f"#{section_id} thead th").all_inner_texts()
    indices = [index for index, heading in enumerate(headings) if heading.startswith(title)]
    assert indices, f"#{section_id} has no column {title!r}, only {headings}"
    return page.locator(f"#{section_id} tbody tr td:nth-child({indices[0] + 1})").all_inner_texts()


def change_filter(page, action):
    """Call `action`, which changes a filter, and wait for the `hashchange` event."""
    page.evaluate(
        "() => { window.changed = new Promise((done) => addEventListener('hashchange', () => done())) }"
    )
    action()
    page.evaluate("() => window.changed")


def select_filter(page, selector, value):
    change_filter(page, lambda: page.select_option(selector, value))


def read_tiles(page, selector="#totals"):
    """Return the displayed value of each tile in `selector`, by name."""
    values_by_name = {}
    for text in page.locator(f"{selector} > div").all_inner_texts():
        value, name = text.split("\n")
        values_by_name[name] = value
    return values_by_name


def read_events_csv(prediction):
    return list(csv.DictReader(Path(prediction.report).with_name("events.csv").read_text().splitlines()))


def test_report_names_with_markup_are_displayed_as_text(page):
    assert page.evaluate("window.ran") is None
    assert set(read_column(page, "events", "Action")) == {SCRIPT, FORMULA}
    assert set(read_column(page, "drivers", "Driver")) == {SCRIPT, FORMULA}


def test_events_table_formula_name_is_escaped_only_in_csv(prediction):
    assert {row["class_name"] for row in read_events_csv(prediction)} == {SCRIPT, f"'{FORMULA}"}
    assert set(prediction.events["class_name"].to_pylist()) == {SCRIPT, FORMULA}


def test_report_events_default_order_is_increasing_confidence(prediction, page):
    percentages = [int(text.removesuffix("%")) for text in read_column(page, "events", "Confidence")]
    expected = [100 * confidence for confidence in sorted(prediction.events["confidence"].to_pylist())]
    assert percentages == pytest.approx(expected, abs=0.6)


def test_report_events_by_default_have_sketches_and_no_thumbnails(prediction, page):
    assert page.locator("#events .sketch").count() == len(prediction.events) == 4
    assert page.locator("img").count() == 0


def test_report_events_sorted_by_start_keep_order_under_class_filter(page):
    page.get_by_role("button", name="Start").click()
    assert read_column(page, "events", "Video") == ["b", "a", "a", "a"]
    change_filter(page, page.get_by_label(FORMULA, exact=True).check)
    assert read_column(page, "events", "Video") == ["b", "a"]


def test_report_event_reasons_name_camera_view(page):
    change_filter(page, page.get_by_label(FORMULA, exact=True).check)
    assert all("(dash)" in reasons for reasons in read_column(page, "events", "Driven"))


def test_report_filter_without_matching_events_displays_none(page):
    change_filter(page, page.get_by_label(FORMULA, exact=True).check)
    select_filter(page, "#driver", FORMULA)
    assert page.locator("#events tbody tr").count() == 0
    assert page.locator("#events").get_by_text("None.", exact=True).is_visible()


def test_timeline_labelled_recording_draws_events_and_labels(page):
    timeline = page.locator(".timeline").first
    assert timeline.locator(".action:not(.lower)").count() == 3
    assert timeline.locator(".action.lower").count() == 3


def test_timeline_drag_zooms_until_double_click(page):
    timeline = page.locator(".timeline").first
    timeline.scroll_into_view_if_needed()
    box = timeline.bounding_box()
    page.mouse.move(box["x"] + 1, box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 12 / 40, box["y"] + 5)
    page.mouse.up()
    action_width_px = timeline.locator(".action.lower").bounding_box()["width"]
    assert action_width_px / box["width"] == pytest.approx(5 / 12, abs=0.01)
    timeline.dblclick()
    assert timeline.locator(".action.lower").count() == 3


def test_timeline_occluded_recording_marks_unobserved_fraction(page):
    timeline_width_px = page.locator(".timeline").first.bounding_box()["width"]
    unobserved_width_px = page.locator(".unobserved").first.bounding_box()["width"]
    assert unobserved_width_px / timeline_width_px == pytest.approx(0.75, abs=0.01)


def test_timeline_failed_recording_is_entirely_unobserved(page):
    timeline = page.locator(".timeline").last
    unobserved_width_px = timeline.locator(".unobserved").bounding_box()["width"]
    assert unobserved_width_px == pytest.approx(timeline.bounding_box()["width"], abs=1)


def test_report_drivers_table_displays_rates_only_for_observed_driver(page):
    rates = read_column(page, "drivers", "Events an")
    time_fractions = read_column(page, "drivers", "Share")
    assert float(rates[0].split()[0]) == pytest.approx(160, abs=1)
    assert float(time_fractions[0].split()[0].rstrip("%")) == pytest.approx(20, abs=1)
    assert rates[1] == "not observed"


def test_report_labelled_run_displays_recall_and_confusion_matrix(page):
    assert read_column(page, "accuracy", "Recall")[:2] == ["100%", "100%"]
    assert page.locator("#confusion tr").count() == 4


def test_report_trained_model_displays_training_curves(page):
    assert page.locator("#training .curve").count() == 2


def test_report_corrupt_file_and_bad_camera_display_warnings(page):
    warnings = page.inner_text("#attention")
    assert "d-dash.parquet: not a readable" in warnings
    assert "c: the dash camera saw the driver 25%" in warnings
    assert "c: the dash camera seems to have moved" in warnings
    assert warnings.count("seems") == 1
    assert int(read_tiles(page)["need attention"]) == page.locator("#attention li").count() == 3


def build_result(recording, duration_s, events, explanation):
    """Return the result of a fully observed recording, with the same `explanation` for all `events`."""
    return RecordingResult(
        recording=recording,
        status="complete",
        error_messages=[],
        duration_s=duration_s,
        observed=[Span(0, duration_s)],
        visible_fractions={},
        model="m",
        driver_in_training=False,
        events=events,
        explanations=[explanation] * len(events),
    )


def test_report_thousand_recordings_paginates_events(tmp_path, open_report):
    sketch = [[10 + 8 * joint_index, 50] for joint_index in range(11)]
    explanation = Explanation(sketch, ["height of the left wrist (dash)"] * 3)
    results = []
    for video_id in range(1000):
        events = [
            Event(
                Segment(video_id, 1 + index, 30 * index, 30 * index + 9), (video_id * 7 + index) % 100 / 100
            )
            for index in range(15)
        ]
        results.append(
            build_result(Recording(video_id, f"driver {video_id // 5}", ()), 480, events, explanation)
        )
    classes = EDITIONS["aicity2024"]
    run_results = RunResults("r", Dataset("set", (), classes), classes, [], results, None)
    (tmp_path / "large.html").write_text(render_page(run_results))

    page = open_report(tmp_path / "large.html")
    assert page.locator("*").count() < 2500
    assert "1 to 25 of 15000" in page.inner_text("#events")
    select_filter(page, "#driver", "driver 199")
    assert "1 to 25 of 75" in page.inner_text("#events")
    page.locator("#events").get_by_role("button", name="Next").click()
    assert "26 to 50 of 75" in page.inner_text("#events")


def build_fleet_result(video_id, driver, date, predictions, labels=()):
    """Return a two-hour result. Each of `predictions` and `labels` is a class id, a start and an end."""
    label_segments = tuple(Segment(video_id, *label) for label in labels)
    covered_spans = WHOLE_RECORDING if labels else ()
    recording = Recording(
        video_id, driver, (), label_segments, covered_spans, {"started_at": f"{date} 08:00"}
    )
    events = [
        Event(Segment(video_id, *predicted), 0.5 + index / 100, runner_up=(2, 0.25))
        for index, predicted in enumerate(predictions)
    ]
    return build_result(recording, 7200, events, Explanation([], []))


@pytest.fixture(scope="module")
def fleet_results():
    """Ann has 30 predicted calls in two hours. One is labelled as texting, and a labelled yawn is missed."""
    classes = Classes({1: "phone call", 2: "texting", 3: "yawning"})
    calls = [(1, 200 * index, 200 * index + 10) for index in range(30)]
    results = [
        build_fleet_result("a", "ann", "2027-01-04", calls, [*calls[:-1], (2, 5800, 5810), (3, 7000, 7005)]),
        build_fleet_result("j", "joanna", "2027-01-11", [(2, 5, 15), (3, 20, 24)]),
    ]
    metrics = compute_run_metrics(results, classes)
    return RunResults("r", Dataset("set", (), classes), classes, ["m"], results, metrics)


@pytest.fixture
def fleet_page(fleet_results, open_report, tmp_path):
    (tmp_path / "fleet.html").write_text(render_page(fleet_results))
    return open_report(tmp_path / "fleet.html")


def test_report_unfiltered_scores_equal_run_metrics(fleet_results, fleet_page):
    metrics = fleet_results.metrics
    tiles = read_tiles(fleet_page, "#scores .figures")
    assert tiles["overlap"] == f"{metrics['overlap']:.3f}"
    assert tiles["F1"] == f"{metrics['f1']:.3f}"
    assert tiles["false events an hour"] == f"{metrics['false_events_per_hour']:.1f}" == "0.5"


def test_report_unfiltered_rates_equal_rates_table(fleet_results, fleet_page):
    row = build_rates_table(fleet_results).to_pylist()[0]
    expected = "{per_hour:.1f} ({per_hour_low:.1f} to {per_hour_high:.1f})".format(**row)
    assert read_column(fleet_page, "rates", "Events an")[0] == expected


def test_report_driver_filter_hides_other_drivers(fleet_page):
    select_filter(fleet_page, "#driver", "ann")
    assert "joanna" not in fleet_page.inner_text("body").replace(fleet_page.inner_text("#filters"), "")


@pytest.fixture
def phone_use_page(fleet_page):
    """The fleet's report, filtered to Ann and the phone classes."""
    select_filter(fleet_page, "#driver", "ann")
    change_filter(fleet_page, fleet_page.get_by_role("button", name="All phone use").click)
    return fleet_page


def test_report_phone_use_filter_merges_rates_of_phone_classes(phone_use_page):
    assert read_column(phone_use_page, "rates", "Action") == ["phone call + texting"]
    assert read_column(phone_use_page, "rates", "Events") == ["30"]


def test_report_outcome_filter_lists_misclassified_event(phone_use_page):
    select_filter(phone_use_page, "#outcome", "wrong")
    expected = {
        "Event": ["30"],
        "End": ["1:36:50.0"],
        "Clock time": ["2027-01-04 09:36:40"],
        "Label": ["texting"],
        "Runner-up": ["texting, 25%"],
    }
    assert {title: read_column(phone_use_page, "events", title) for title in expected} == expected


def test_report_back_navigation_restores_previous_filters(phone_use_page):
    select_filter(phone_use_page, "#outcome", "wrong")
    change_filter(phone_use_page, phone_use_page.go_back)
    assert read_tiles(phone_use_page)["events"] == "30"
    assert phone_use_page.input_value("#outcome") == ""


def test_report_date_filter_after_clear_keeps_only_later_recordings(phone_use_page):
    change_filter(phone_use_page, phone_use_page.get_by_role("button", name="Clear").click)
    change_filter(phone_use_page, lambda: phone_use_page.fill("#from", "2027-01-05"))
    assert read_column(phone_use_page, "drivers", "Driver") == ["joanna"]
    assert read_tiles(phone_use_page)["events"] == "2"


def test_confusion_cell_enter_key_in_narrow_viewport_lists_its_events(fleet_page):
    fleet_page.set_viewport_size({"width": 390, "height": 800})
    change_filter(fleet_page, lambda: fleet_page.get_by_title("yawning taken for no action").press("Enter"))
    assert read_column(fleet_page, "events", "Verdict") == ["missed"]
    assert read_column(fleet_page, "events", "Start") == ["1:56:40.0"]
    assert fleet_page.evaluate("document.documentElement.scrollWidth") <= 390


def test_report_printed_with_driver_filter_has_all_events_of_only_that_driver(fleet_page):
    select_filter(fleet_page, "#driver", "ann")
    fleet_page.emulate_media(media="print")
    fleet_page.locator("#events tbody tr").nth(29).wait_for()
    assert "joanna" not in fleet_page.inner_text("body")


def write_reviewed_events(prediction, path, clear_class_name=True):
    """Write `events.csv` with one confirmed, one corrected and one rejected event, and return `path`."""
    rows = read_events_csv(prediction)
    rows[0] |= {"review": "Confirmed", "start_s": "5", "end_s": "10"}
    rows[1] |= {"review": "corrected", "start_s": "15,5", "end_s": "21", "class_id": "1"}
    rows[2] |= {"review": "rejected", "start_s": "28", "end_s": "32"}
    if clear_class_name:
        rows[1]["class_name"] = ""
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    return path


def list_labels(inspection):
    return [tuple(row.values()) for row in inspection.labels.to_pylist()]


def test_inspect_reviewed_event_with_conflicting_class_raises(prediction, directory, tmp_path):
    path = write_reviewed_events(prediction, tmp_path / "events.csv", clear_class_name=False)
    with pytest.raises(api.InputError, match="line 3: class_id is 1, but class_name is that of 2"):
        api.inspect(directory / "test", labels=path)


def test_inspect_reviewed_events_label_only_reviewed_spans(prediction, directory, tmp_path):
    path = write_reviewed_events(prediction, tmp_path / "events.csv")
    inspection = api.inspect(directory / "test", labels=path)
    assert list_labels(inspection) == [("a", 1, 5, 10), ("a", 1, 15.5, 21)]
    assert inspection.recordings["covered"].to_pylist() == ["part", "none", "none", "none"]


def test_evaluate_reviewed_events_scores_only_reviewed_spans(prediction, tmp_path):
    metrics = api.evaluate(prediction.submission, write_reviewed_events(prediction, tmp_path / "events.csv"))
    assert metrics.predicted_events == 3
    assert metrics.false_events == 2


def test_inspect_reviews_directory_overrides_labels_and_reports_conflicts(prediction, directory, tmp_path):
    dataset = shutil.copytree(directory / "test", tmp_path / "set")
    (dataset / "reviews").mkdir()
    write_reviewed_events(prediction, dataset / "reviews/week 1.csv")
    inspection = api.inspect(dataset)
    assert list_labels(inspection) == [("a", 1, 5, 10), ("a", 1, 15.5, 21), ("b", 2, 4, 8)]
    assert inspection.problems["line"].to_pylist() == [3, 4]


def decode_frames(render_result):
    with av.open(render_result.video) as container:
        assert container.streams.video[0].codec_context.name == "h264"
        return [frame.to_ndarray(format="rgb24") for frame in container.decode()]


def compute_max_blueness(frame):
    """Return the maximum of blue minus red in the rows between the nose and the shoulders."""
    rows = frame[115:125].astype(int)
    return (rows[..., 2] - rows[..., 0]).max()


@pytest.mark.usefixtures("prediction")
def test_render_single_event_includes_margin(directory):
    frames = decode_frames(api.render(directory / "test", out=directory / "store", video_id="a", event=2))
    assert len(frames) == pytest.approx(9 * 12, abs=4)
    # The left forearm is blue, and passes between the nose and the shoulders only while it is raised.
    assert compute_max_blueness(frames[0]) < 40 < compute_max_blueness(frames[54])


@pytest.mark.usefixtures("prediction")
def test_render_event_id_out_of_range_raises(directory):
    with pytest.raises(api.InputError, match="has 3 events"):
        api.render(directory / "test", out=directory / "store", video_id="a", event=4)


@pytest.fixture(scope="module")
def video_dataset(cluster, tmp_path_factory):
    """One recording with two views, of which the second starts after 1 s."""
    dataset = tmp_path_factory.mktemp("videos")
    rows = f"1,ann,a,{get_test_data_path('awkward/base.mp4')},0\n"
    rows += f"1,ann,b,{get_test_data_path('awkward/rotated.mp4')},1\n"
    (dataset / "recordings.csv").write_text(f"video_id,driver,view,path,offset_s\n{rows}")
    (dataset / "labels.txt").write_text("1 1 0 2")
    return dataset


def has_video_in_panel(frame, panel_index):
    """Return whether a 480 by 360 px panel is brighter than its empty background."""
    left_px = 480 * panel_index
    return np.median(frame[30:390, left_px : left_px + 480]) > 100


def test_render_view_with_offset_displays_video_from_its_start(video_dataset):
    frames = decode_frames(
        api.render(video_dataset, out=video_dataset / "store", video_id=1, skeleton_only=False)
    )
    assert frames[0].shape == (450, 960, 3)
    assert has_video_in_panel(frames[0], 0)
    assert not has_video_in_panel(frames[0], 1)
    assert has_video_in_panel(frames[20], 0)
    assert has_video_in_panel(frames[20], 1)


def test_render_skeleton_only_omits_video(video_dataset):
    frames = decode_frames(
        api.render(video_dataset, out=video_dataset / "store", video_id=1, skeleton_only=True)
    )
    assert np.median(frames[20]) < 60


def test_report_thumbnails_appear_only_with_faces_setting(video_dataset, open_report):
    store = video_dataset / "store"
    api.train(video_dataset, out=store)
    assert open_report(api.predict(video_dataset, out=store).report).locator("img").count() == 0
    settings = api.load_settings([], ["report.faces=true"])
    assert (
        open_report(api.predict(video_dataset, out=store, settings=settings).report).locator("img").count()
        > 0
    )


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (
            Column(Stream("pose", "dash"), "left_wrist_y", "after_3s"),
            "height of the left wrist in the 3 s after (dash)",
        ),
        (
            Column(Stream("pose", "rear"), "either_hand_to_face", "spread_9s"),
            "variation in the distance from either hand to the face over 9 s (rear)",
        ),
        (
            Column(Stream("pose", "dash"), "distance_nose-left_ear"),
            "distance from the nose to the left ear (dash)",
        ),
    ],
)
def test_describe_column_pose_feature_returns_english_description(column, expected):
    assert describe_column(column) == expected
