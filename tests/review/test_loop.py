"""The review loop: unlabelled video, zero-shot predictions, keyboard decisions, and a promoted model."""

import re
import uuid
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest

from kndar import api
from kndar.storage import filesystem
from tests.support import get_test_data_path

DRIVERS_BY_VIDEO_ID = {"1": "p002", "5": "p022", "9": "p042"}
# The zero-shot class id, which is also its key on the page, of each dataset class that has one.
KEYS_BY_LABEL_CLASS = {"1": "2", "2": "1", "3": "2", "4": "1", "6": "3", "7": "4"}
MAX_MAPPED_CLASS_ID = 4
CONFIRM_KEY = "y"
REJECT_KEY = "n"
SKIP_KEY = "k"
DECISION_COUNT = 30


def find_label_classes(driver, t_s):
    """Return the class ids, as strings, of the labels of `driver` that contain `t_s`."""
    lines = Path(get_test_data_path("cabin-drivers/labels.txt")).read_text().splitlines()
    return [
        class_id
        for video_id, class_id, start_s, end_s in map(str.split, lines)
        if DRIVERS_BY_VIDEO_ID.get(video_id) == driver and int(start_s) <= t_s < int(end_s)
    ]


def select_key(page):
    """Return the key whose decision on the current review item agrees with the dataset's labels."""
    review_item = page.evaluate("getCurrentItem()")
    driver = re.search(r"driver (\w+)", page.inner_text("#about"))[1]
    label_classes = find_label_classes(driver, (review_item["start_s"] + review_item["end_s"]) / 2)
    class_key = KEYS_BY_LABEL_CLASS.get(label_classes[0]) if label_classes else None
    if review_item["kind"] == "stretch":
        return SKIP_KEY if class_key else CONFIRM_KEY
    if review_item["class_id"] > MAX_MAPPED_CLASS_ID:
        is_correct = label_classes in (["9"], ["7"]) and review_item["class_id"] == 7
        return CONFIRM_KEY if is_correct else REJECT_KEY
    if class_key == str(review_item["class_id"]):
        return CONFIRM_KEY
    return class_key or REJECT_KEY


def submit_decisions(page):
    """Press keys on `page` until `DECISION_COUNT` decisions are saved."""
    saved_count = 0
    while saved_count < DECISION_COUNT:
        key = select_key(page)
        subject = page.evaluate("getCurrentItem().subject")
        page.keyboard.press(key)
        page.wait_for_function("(old) => getCurrentItem() && getCurrentItem().subject !== old", arg=subject)
        if key != SKIP_KEY:
            saved_count += 1


@pytest.fixture(scope="module")
def review_loop(cluster, browser):
    """Run `nightly` before and after a review, then `predict`, and finally roll the model back."""
    bucket_name = f"test-{uuid.uuid4().hex[:12]}"
    boto3.client("s3").create_bucket(Bucket=bucket_name)
    dataset = f"s3://{bucket_name}/cards"
    store = f"s3://{bucket_name}/store"
    for driver in DRIVERS_BY_VIDEO_ID.values():
        filesystem.write_bytes(
            f"{dataset}/{driver}/20270104_080000_NI.mp4",
            Path(get_test_data_path(f"cabin-drivers/{driver}.mp4")),
        )
    before_review = api.nightly(dataset, out=store)

    page = browser.new_page()
    page_errors = []
    page.on("pageerror", page_errors.append)
    with api.review(dataset, out=store) as server:
        page.goto(server.url)
        page.wait_for_function("() => video.currentTime > 0.2 && video.videoWidth > 0")
        submit_decisions(page)
        page.close()

    after_review = api.nightly(dataset, out=store, settings=api.load_settings([], ["train.trees=30"]))
    assert after_review.action == "promoted", after_review.reason
    return SimpleNamespace(
        before_review=before_review,
        page_errors=page_errors,
        after_review=after_review,
        models=api.list_models(out=store).models,
        events=after_review.prediction.events.to_pylist(),
        rates_before=api.read_table(before_review.rates_uri),
        rates_after=api.read_table(after_review.rates_uri),
        prediction=api.predict(dataset, out=store),
        rollback=api.roll_back_model(out=store),
    )


def test_nightly_without_labels_uses_zero_shot_model(review_loop):
    assert review_loop.before_review.model == "starter"


def test_review_page_keyboard_decisions_raise_no_error(review_loop):
    assert review_loop.page_errors == []


def test_nightly_after_review_predicts_no_recording_again(review_loop):
    assert review_loop.after_review.predicted == 0


def test_nightly_after_review_has_zero_shot_incumbent(review_loop):
    assert review_loop.after_review.gate["incumbent"]["model"] == "starter"


def test_nightly_after_review_trains_with_zero_shot_prior(review_loop):
    assert review_loop.models[0].settings["train.prior"] == "starter"


def test_nightly_after_review_publishes_decisions_in_events(review_loop):
    assert {"confirmed", "rejected"} <= {row["review"] for row in review_loop.events}


def test_rates_after_review_change_event_counts_but_not_observed_time(review_loop):
    assert review_loop.rates_before["events"] != review_loop.rates_after["events"]
    assert review_loop.rates_before["observed_hours"] == review_loop.rates_after["observed_hours"]


def test_rates_after_review_exclude_rejected_events(review_loop):
    accepted_rows = [row for row in review_loop.events if row["review"] != "rejected"]
    assert sum(review_loop.rates_after["events"].to_pylist()) == len(accepted_rows)


def test_predict_after_promotion_uses_promoted_model_for_all_classes(review_loop):
    assert review_loop.prediction.model == review_loop.after_review.model
    assert review_loop.prediction.unlearned_classes == []


def test_roll_back_model_after_first_promotion_restores_zero_shot_model(review_loop):
    assert review_loop.rollback.model == "starter"
