"""The decisions of a plan, on constructed extraction results."""

from dataclasses import replace

import pytest

from kndar.config import DEFAULT_SETTINGS
from kndar.core.types import POSE, Span, Stream
from kndar.datasets.classes import DEFAULT_CLASSES, Classes
from kndar.datasets.dataset import Dataset, Recording, Source
from kndar.pipeline.planning.baselines import list_baseline_requests, select_baseline_samples
from kndar.pipeline.planning.plan import plan_extraction
from kndar.pipeline.planning.run_mode import RunMode
from kndar.pipeline.records import ExtractedRecording, FeatureSummary, FileStatus, ModelRole
from kndar.pipeline.skipped_inputs import SkipCode
from kndar.scorers.trained_model import TrainedModel
from kndar.storage.layout import Store
from kndar.zero_shot.model import ZeroShotModel


def build_dataset(views, classes=DEFAULT_CLASSES):
    """Return one driver's recordings, numbered from 0, each with a video of one of `views`."""
    recordings = (
        Recording(index, "ann", (Source(view, "video", f"{index}.mp4", "1"),))
        for index, view in enumerate(views)
    )
    return Dataset("cards", tuple(recordings), classes)


def build_features(dataset, observed_s=60):
    """Return what extraction gives for `dataset` if the driver is always visible."""
    features = {}
    for recording in dataset.recordings:
        video_id = recording.video_id
        files = tuple(
            FileStatus(
                video_id=video_id,
                view=source.view,
                kind=source.kind,
                path=source.uri,
                status="done",
                reason=None,
                keypoints=f"keypoints/{video_id}.parquet",
                tables={},
            )
            for source in recording.sources
        )
        visible_fractions = tuple((source.stream, 1.0) for source in recording.sources)
        observed_spans = (Span(0, observed_s),) if recording.sources else ()
        features[video_id] = ExtractedRecording(
            recording=recording,
            files=files,
            artifacts=(),
            features_key=str(video_id),
            features_uri=f"features/{video_id}",
            summary=FeatureSummary(observed_s, observed_spans, visible_fractions),
        )
    return features


def plan_with_dash_model(dataset, mode=RunMode.NIGHTLY):
    """Return the plan of a model that was trained only on the view `dash`, and its first-pass features."""
    card = ZeroShotModel().plan_classes(dataset, DEFAULT_SETTINGS, dataset.classes).card
    model = TrainedModel(replace(card, id="trained", streams=(Stream(POSE, "dash"),)), scorers=())
    plan = plan_extraction(dataset, model, DEFAULT_SETTINGS, mode)
    return plan, {ModelRole.PRIMARY: build_features(plan.request.dataset)}


def list_video_ids(request):
    return [recording.video_id for recording in request.dataset.recordings]


def test_plan_unknown_camera_requests_fallback_for_that_recording_only():
    plan, features = plan_with_dash_model(build_dataset(["dash", "roof"]))
    requests = plan.list_fallback_requests(features)
    assert {role: list_video_ids(request) for role, request in requests.items()} == {ModelRole.FALLBACK: [1]}


def test_plan_at_gate_requests_no_fallback():
    plan, features = plan_with_dash_model(build_dataset(["dash", "roof"]), RunMode.GATE)
    assert plan.list_fallback_requests(features) == {}


def test_plan_fallback_not_extracted_keeps_recording_with_primary_model():
    plan, features = plan_with_dash_model(build_dataset(["dash", "roof"]))
    [assignment] = plan.assign_models(features)
    assert [extracted.video_id for extracted in assignment.recordings] == [0, 1]


def test_plan_unknown_camera_with_unnamed_classes_reports_recording():
    plan, features = plan_with_dash_model(build_dataset(["dash", "roof"], Classes.from_ids([1, 2])))
    errors = plan.collect_diagnostics(features).list_skipped_inputs()
    assert [(error.code, error.video_id) for error in errors] == [(SkipCode.RECORDING_UNSUPPORTED, 1)]


@pytest.mark.parametrize(
    ("observed_s", "expected_batches", "expected_sample"),
    [
        (7200, [], [9]),
        (2400, [[8], [7, 6]], [9, 8, 7]),
        (60, [[8], [7, 6], [5, 4, 3, 2], [1, 0]], list(range(9, -1, -1))),
    ],
)
def test_baseline_short_recording_adds_latest_others_until_two_hours(
    tmp_path, observed_s, expected_batches, expected_sample
):
    store = Store(str(tmp_path))
    dataset = build_dataset(["dash"] * 10)
    plan = plan_extraction(
        dataset.select_recordings(dataset.recordings[-1:]), ZeroShotModel(), DEFAULT_SETTINGS, RunMode.PREDICT
    )
    features = {ModelRole.PRIMARY: build_features(plan.request.dataset, observed_s)}
    assignments = plan.assign_models(features)
    batches = []
    while requests := list_baseline_requests(store, assignments, features):
        batches.append(list_video_ids(requests[ModelRole.PRIMARY]))
        features[ModelRole.PRIMARY] |= build_features(requests[ModelRole.PRIMARY].dataset, observed_s)
    [sample] = select_baseline_samples(store, assignments, features)[ModelRole.PRIMARY]
    assert batches == expected_batches
    assert sample.feature_uris == [f"features/{video_id}" for video_id in expected_sample]
