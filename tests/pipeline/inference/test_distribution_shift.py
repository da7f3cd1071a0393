"""A model scores new drivers, but rejects an out-of-distribution stream."""

import itertools
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from kndar import api
from kndar.config import DEFAULT_SETTINGS
from kndar.core.types import Stream
from kndar.datasets.tables.series import read_series
from kndar.evaluation.drift import compute_profile_ranges, detect_distribution_shift
from kndar.features.base import StreamData
from kndar.features.profiles import compute_profile
from tests.support import DEFAULT_ACTIONS, get_test_data_path, write_dataset


def compute_profiles(name, transform_source=lambda source: source, scale=1):
    """Return the driver, stream and profile of each file of a real dataset of tables."""
    profiles = []
    for recording in api.inspect(get_test_data_path(name)).dataset.recordings:
        for source in map(transform_source, recording.sources):
            series = read_series(source, source.uri, 0, DEFAULT_SETTINGS)
            tables = {source.table_name: replace(series, values=series.values * scale)}
            data = StreamData(source.stream, tables, {}, DEFAULT_SETTINGS, int(6 * series.times_s[-1]))
            profiles.append((recording.driver, source.stream, compute_profile(data)))
    return profiles


@pytest.mark.parametrize("name", ["sktdd", "utkinect", "hapt", "insoles/enrol", "driving-imu"])
def test_detect_shift_new_driver_of_same_dataset_finds_none(name):
    all_profiles = compute_profiles(name)
    for training_drivers in itertools.combinations({driver for driver, *_ in all_profiles}, 2):
        training_ranges = dict(
            compute_profile_ranges(row for row in all_profiles if row[0] in training_drivers)
        )
        assert not any(
            detect_distribution_shift(stream, profile, training_ranges) for _, stream, profile in all_profiles
        )


@pytest.fixture(scope="module")
def pose_profiles():
    return compute_profiles("sktdd")


def test_detect_shift_mirrored_side_camera_names_mirrored_column(pose_profiles):
    training_ranges = dict(compute_profile_ranges(pose_profiles))
    for _, stream, profile in compute_profiles("sktdd", lambda source: replace(source, mirrored=True)):
        if stream.view != "dash":
            assert "`mirrored`" in detect_distribution_shift(stream, profile, training_ranges)


def test_detect_shift_mislabelled_view_names_true_view(pose_profiles):
    training_ranges = dict(compute_profile_ranges(pose_profiles))
    for (_, stream, profile), view in itertools.product(pose_profiles, ("dash", "rear", "right")):
        if view != stream.view:
            reason = detect_distribution_shift(Stream("pose", view), profile, training_ranges)
            assert f"{stream.view} view" in reason


def test_detect_shift_rescaled_sensor_names_units():
    training_ranges = dict(compute_profile_ranges(compute_profiles("hapt")))
    for scale in (9.81, 1 / 9.81):
        for _, stream, profile in compute_profiles("hapt", scale=scale):
            assert "m/s2 and g" in detect_distribution_shift(stream, profile, training_ranges)


def test_run_rotated_stream_is_reported_as_unobserved(cluster, tmp_path):
    training = write_dataset(tmp_path / "old", dict.fromkeys("ab", DEFAULT_ACTIONS))
    (tmp_path / "old/classes.txt").write_text("1 phoning\n2 texting\n3 drinking")
    actions = {"sideways": DEFAULT_ACTIONS, "frames": DEFAULT_ACTIONS, "early": ((1, 0, 5),)}
    testing = write_dataset(tmp_path / "new", actions)
    file = tmp_path / "new/sideways-dash.parquet"
    table = pq.read_table(file)
    pq.write_table(
        table.rename_columns([name.translate(str.maketrans("xy", "yx")) for name in table.column_names]), file
    )
    (tmp_path / "new/labels.txt").write_text("early 1 0 5\nframes 1 30 60\nframes 2 96 126")
    result = api.run(training, testing, out=tmp_path / "store")
    early, _, sideways = result.recordings.to_pylist()
    assert sideways["status"] == "unobserved"
    assert sideways["observed_s"] == 0
    assert sideways["events"] == 0
    assert "another angle" in sideways["reason"]
    assert "in frames or milliseconds" in result.set_aside[0]
    assert early["events"] == 1
    assert result.metrics["true_events"] == 1
    assert result.unlearned_classes == ["drinking"]
    assert "-0.0" not in Path(result.events_uri).with_suffix(".csv").read_text()
