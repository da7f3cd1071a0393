import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from kndar import api
from kndar.config import load_settings
from kndar.pose.keypoints import to_joint_array
from tests.support import get_test_data_path, track_keypoints

pytestmark = pytest.mark.usefixtures("cluster")


def write_video_dataset(directory, *paths):
    directory.mkdir(exist_ok=True)
    rows = [f"{video_id},ann,front,{path}" for video_id, path in enumerate(paths, start=1)]
    (directory / "recordings.csv").write_text("\n".join(["video_id,driver,view,path", *rows]))
    return str(directory)


def list_statuses(result):
    return [stream["status"] for stream in result["streams"]]


def test_extract_bad_videos_are_skipped_with_reasons(tmp_path):
    names = ("base", "cut-short", "no-index", "empty", "nobody")
    dataset = write_video_dataset(
        tmp_path / "set", *(get_test_data_path(f"awkward/{name}.mp4") for name in names), "gone.mp4"
    )
    result = api.extract(dataset, out=str(tmp_path / "store")).as_json()
    assert list_statuses(result) == ["done", "partial", "failed", "failed", "done", "failed"]
    for reason, cause in zip(
        result["set_aside"],
        ("cut-short.mp4: cut short", "index is missing", "is empty", "gone.mp4: no such"),
        strict=True,
    ):
        assert cause in reason
    repeated = api.extract(dataset, out=str(tmp_path / "store")).as_json()
    assert list_statuses(repeated) == ["cached", "partial", "failed", "failed", "cached", "failed"]


def test_extract_partly_cached_video_computes_only_missing_shards(tmp_path):
    video = shutil.copyfile(get_test_data_path("clips/gestures.mp4"), tmp_path / "a.mp4")
    settings = load_settings([], ["video.shard_s=2"])
    store = tmp_path / "store"
    dataset = write_video_dataset(tmp_path / "set", video)

    def extract_dataset():
        return api.extract(dataset, out=store, settings=settings).as_json()

    keypoints = Path(extract_dataset()["streams"][0]["keypoints"])
    expected_joints = to_joint_array(pq.read_table(keypoints))
    np.testing.assert_array_equal(expected_joints, to_joint_array(track_keypoints(video, "video.shard_s=2")))

    shards = sorted(store.glob("shards/*/*.parquet"))
    mtimes_before = [shard.stat().st_mtime_ns for shard in shards]
    shards[2].unlink()
    keypoints.unlink()
    assert list_statuses(extract_dataset()) == ["done"]
    rewritten = [
        shard.stat().st_mtime_ns != mtime for shard, mtime in zip(shards, mtimes_before, strict=True)
    ]
    assert rewritten == [False, False, True, False, False]
    np.testing.assert_array_equal(to_joint_array(pq.read_table(keypoints)), expected_joints)

    other_dataset = write_video_dataset(tmp_path / "other", video)
    other_result = api.extract(other_dataset, out=str(store), settings=settings).as_json()
    assert list_statuses(other_result) == ["cached"]
    shutil.copyfile(get_test_data_path("awkward/base.mp4"), video)
    [replaced] = extract_dataset()["streams"]
    assert replaced["status"] == "done"
    assert pq.read_metadata(replaced["keypoints"]).num_rows == 15
