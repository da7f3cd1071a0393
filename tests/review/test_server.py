"""The review page and its server, on a small model of constructed key points."""

import json
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import av
import pytest

from kndar import api
from kndar.outputs.tables.submission import read_predictions
from tests.support import DEFAULT_ACTIONS, get_test_data_path, write_dataset


class Response(NamedTuple):
    status: int
    body: bytes


@pytest.fixture(scope="module")
def published(cluster, tmp_path_factory):
    """An unlabelled dataset, and a store with its predictions."""
    root = tmp_path_factory.mktemp("review")
    training_dataset = write_dataset(root / "train", dict.fromkeys(("a", "b"), DEFAULT_ACTIONS))
    dataset = write_dataset(
        root / "trips", dict.fromkeys(("ann", "bo"), DEFAULT_ACTIONS), unlabelled=("ann", "bo")
    )
    for directory in (training_dataset, dataset):
        Path(directory, "classes.txt").write_text("1 call\n2 <b>text</b>\n")
    api.run(training_dataset, dataset, out=root / "store")
    return dataset, root / "store"


def delete_decisions(store):
    shutil.rmtree(store / "verdicts", ignore_errors=True)


@pytest.fixture
def unreviewed(published):
    """The dataset and its store, with no review decisions."""
    dataset, store = published
    delete_decisions(store)
    return dataset, store


@pytest.fixture(scope="module")
def server_url(published):
    dataset, store = published
    delete_decisions(store)
    with api.review(dataset, out=store) as server:
        yield server.url


def send_request(url, path, body=None, headers=None, query=""):
    """POST `body` as JSON, or GET if it is None, to `path` on the server whose page is at `url`."""
    request = urllib.request.Request(
        url.replace("/?", f"/{path}?") + query,
        None if body is None else json.dumps(body).encode(),
        {"Content-Type": "application/json"} | (headers or {}),
    )
    try:
        with urllib.request.urlopen(request) as response:
            return Response(response.status, response.read())
    except urllib.error.HTTPError as error:
        return Response(error.code, error.read())


def build_decision(index, **overrides):
    return {
        "id": f"v{index}",
        "subject": f"s{index}",
        "review": "added",
        "class_id": 1,
        "start_s": 34,
        "end_s": 36,
    } | overrides


def test_server_default_host_is_loopback(server_url):
    assert server_url.startswith("http://127.0.0.1:")


def test_server_valid_token_returns_page(server_url):
    assert send_request(server_url, "").status == 200


@pytest.mark.parametrize("path", ["", "clip", "events"])
@pytest.mark.parametrize("token_parameter", ["", "token=%C3%A9"])
def test_server_missing_or_invalid_token_returns_403(server_url, path, token_parameter):
    url_without_token, _, _ = server_url.partition("token=")
    assert send_request(url_without_token + token_parameter, path).status == 403


def test_server_cross_origin_decision_returns_403_and_saves_nothing(server_url, unreviewed):
    _, store = unreviewed
    headers = {"Origin": "http://elsewhere.example"}
    assert send_request(server_url, "verdict", build_decision(1), headers, "&video=ann").status == 403
    assert not (store / "verdicts").exists()


@pytest.mark.parametrize("overrides", [{"class_id": 9}, {"end_s": 900}, {"start_s": 37}, {"review": "maybe"}])
def test_server_invalid_decision_returns_400_and_saves_nothing(server_url, unreviewed, overrides):
    _, store = unreviewed
    response = send_request(server_url, "verdict", build_decision(1, **overrides), query="&video=ann")
    assert response.status == 400
    assert not (store / "verdicts").exists()


def test_server_clip_of_unknown_video_id_returns_400(server_url):
    assert send_request(server_url, "clip", query="&video=../ann&start=0&end=2").status == 400


def test_server_two_tabs_reserve_disjoint_subjects(server_url):
    subjects_by_tab = {}
    for tab_id in ("1", "2"):
        review_items = json.loads(send_request(server_url, "queue", [], query=f"&tab={tab_id}").body)
        subjects_by_tab[tab_id] = {review_item["subject"] for review_item in review_items}
    assert subjects_by_tab["1"]
    assert subjects_by_tab["1"].isdisjoint(subjects_by_tab["2"])


def test_server_concurrent_with_killed_server_saves_each_decision_once(unreviewed):
    dataset, store = unreviewed
    command = [sys.executable, "-m", "kndar", "review", dataset, "--out", store, "--json"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as process,
        api.review(dataset, out=store) as server,
    ):
        try:
            urls = [server.url, json.loads(process.stdout.readline())["url"]]

            def post_decision(request_index):
                """Consecutive requests send the same decision, once to each server."""
                index, server_index = divmod(request_index, len(urls))
                decision = build_decision(index, start_s=index, end_s=index + 1)
                return send_request(urls[server_index], "verdict", decision, query="&video=ann").status

            with ThreadPoolExecutor(8) as pool:
                assert set(pool.map(post_decision, range(40))) == {200}
        finally:
            process.kill()
    assert api.inspect(dataset, out=store).labels["start_s"].to_pylist() == list(range(20))


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        page.evaluate("() => pendingActions")
        page.wait_for_function("() => playback.isReady")


def review_next_event(page, *keys):
    """Skip to the next event, press `keys`, and return the event's video id and predicted start."""
    while page.evaluate("getCurrentItem().kind") != "event":
        press_keys(page, "k")
    review_item = page.evaluate("getCurrentItem()")
    press_keys(page, *keys)
    return review_item["video"], review_item["start_s"]


@pytest.fixture(scope="module")
def session(published, browser):
    """Reject, reclassify, retime and add an event by keyboard, and press a key after the server stops."""
    dataset, store = published
    delete_decisions(store)
    before = api.predict(dataset, out=store)
    page = browser.new_page()
    page_errors = []
    page.on("pageerror", page_errors.append)
    with api.review(dataset, out=store) as server:
        page.goto(server.url)
        # Only the arrow keys may move the playhead, or the saved times would depend on the machine's speed.
        page.evaluate("video.defaultPlaybackRate = video.playbackRate = 0")
        press_keys(page, "s")
        rejected_key = review_next_event(page, "y", "u", "n")
        other_class_key = "2" if page.evaluate("getCurrentItem().class_id") == 1 else "1"
        reclassified_key = review_next_event(page, other_class_key)
        retimed_key = review_next_event(page, " ", *["ArrowRight"] * 4, "]", "y")
        page.fill("#recording", "bo")
        page.keyboard.press("Enter")
        press_keys(page, "s", " ", "a", "ArrowRight", "ArrowRight", "2")
        question_text = page.inner_text("#question")
    press_keys(page, "n")
    error_text = page.inner_text("#error")
    status_text = page.inner_text("#status")
    page.close()

    after = api.predict(dataset, out=store)
    rows = {(row["video_id"], row["predicted_start_s"]): row for row in after.events.to_pylist()}
    csv_uri = after.events_uri.replace(".parquet", ".csv")
    # Other tests delete the store's decisions, so everything that depends on them is read here.
    return SimpleNamespace(
        page_errors=page_errors,
        question_text=question_text,
        error_text=error_text,
        status_text=status_text,
        events_before=before.events.to_pylist(),
        predictions_before=read_predictions(before.events_uri),
        rows=rows,
        rejected_row=rows[rejected_key],
        reclassified_row=rows[reclassified_key],
        retimed_row=rows[retimed_key],
        added_row=rows["bo", None],
        rates=after.rates,
        metrics=after.metrics,
        parquet_predictions=read_predictions(after.events_uri),
        csv_predictions=read_predictions(csv_uri),
        csv_labels=api.inspect(dataset, labels=csv_uri).labels,
        stored_labels=api.inspect(dataset, out=store).labels,
    )


def test_page_keyboard_session_raises_no_error(session):
    assert session.page_errors == []


def test_page_class_name_with_markup_is_displayed_as_text(session):
    assert "Added <b>text</b>" in session.question_text


def test_page_stopped_server_reports_unsaved_decision(session):
    assert "Not saved" in session.error_text
    assert session.status_text == "5 saved"


def test_page_confirm_undo_and_reject_marks_event_rejected(session):
    assert session.rejected_row["review"] == "rejected"


def test_page_class_key_corrects_class(session):
    row = session.reclassified_row
    assert row["review"] == "corrected"
    assert {row["class_id"], row["predicted_class_id"]} == {1, 2}


def test_page_end_key_corrects_end_time(session):
    row = session.retimed_row
    assert row["review"] == "corrected"
    assert row["end_s"] == pytest.approx(row["predicted_start_s"] + 2, abs=0.05)


def test_page_add_key_appends_event(session):
    assert session.added_row["review"] == "added"
    assert session.added_row["event"] == 4
    assert session.added_row["class_id"] == 2


def test_predict_after_review_keeps_event_ids(session):
    for row in session.events_before:
        assert session.rows[row["video_id"], row["start_s"]]["event"] == row["event"]


def test_predict_after_review_applies_decisions_to_rates(session):
    assert sum(session.rates["events"].to_pylist()) == 6


def test_predict_after_review_counts_false_events(session):
    assert session.metrics["false_events"] == 2


def test_read_predictions_reviewed_tables_return_original_predictions(session):
    assert session.csv_predictions == session.predictions_before
    assert session.parquet_predictions == session.predictions_before


def test_inspect_reviewed_csv_yields_labels_of_review_log(session):
    assert session.csv_labels == session.stored_labels


@pytest.mark.parametrize("export_format", ["elan", "boris", "label-studio"])
def test_export_loaded_as_labels_equals_events(unreviewed, export_format):
    dataset, store = unreviewed
    with api.review(dataset, out=store) as server:
        decision = build_decision(1, class_id=2, start_s=9.123, end_s=14.567)
        send_request(server.url, "verdict", decision, query="&video=ann")
    events = api.predict(dataset, out=store).events.select(["video_id", "class_id", "start_s", "end_s"])
    export = api.export(dataset, out=store, format=export_format)
    sort_keys = [("video_id", "ascending"), ("start_s", "ascending")]
    assert len(events) == 7
    assert api.inspect(dataset, labels=export.folder).labels == events.sort_by(sort_keys)


@pytest.fixture(scope="module")
def clip_erasure(cluster, tmp_path_factory):
    """Export the clips of a cabin and a road camera, and erase the driver while a review server runs."""
    root = tmp_path_factory.mktemp("clips")
    dataset = root / "cards"
    store = root / "store"
    (dataset / "van").mkdir(parents=True)
    for camera, video_path in (("I", "real-clips/day1/01.mp4"), ("F", "awkward/nobody.mp4")):
        shutil.copy(get_test_data_path(video_path), dataset / f"van/20270104_080000_N{camera}.mp4")
    export = api.export(dataset, out=store, format="clips")
    clip_list = Path(export.folder, "list.txt").read_text()
    with av.open(export.files[-1]) as clip:
        clip_duration_s = clip.duration / av.time_base
        clip_width_px = clip.streams.video[0].codec_context.width
    with api.review(dataset, out=store) as server:
        query = "&video=van/20270104_080000&start=0&end=2"
        assert send_request(server.url, "clip", query=query).status == 200
        decision = build_decision(1, start_s=0, end_s=2)
        assert send_request(server.url, "verdict", decision, query=query).status == 200
        api.erase("van", out=store, delete=True)
        clip_response = send_request(server.url, "clip", query=query)
    return SimpleNamespace(
        store=store,
        clip_list=clip_list,
        clip_duration_s=clip_duration_s,
        clip_width_px=clip_width_px,
        clip_response=clip_response,
    )


def test_export_clips_lists_each_clip_with_class_id(clip_erasure):
    assert clip_erasure.clip_list == "5_yawning/van_20270104_080000_1.mp4 5\n"


def test_export_clips_has_expected_duration(clip_erasure):
    assert clip_erasure.clip_duration_s == pytest.approx(9, abs=1)


def test_export_clips_with_road_camera_has_both_views(clip_erasure):
    assert clip_erasure.clip_width_px > 720  # the 4:3 cabin view, and the road view beside it


def test_server_clip_of_erased_driver_returns_400(clip_erasure):
    assert clip_erasure.clip_response.status == 400


def test_erase_after_review_deletes_clips_and_decisions(clip_erasure):
    files = [path for path in clip_erasure.store.rglob("*") if path.is_file()]
    assert [file for file in files if file.suffix == ".mp4" or b"van/" in file.read_bytes()] == []
