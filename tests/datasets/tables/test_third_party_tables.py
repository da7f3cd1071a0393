"""Tables from other tools: each gives the same series as the reference table, or a clear error."""

import io
import re
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kndar.config import DEFAULT_SETTINGS
from kndar.core.errors import InputError
from kndar.datasets.dataset import Source
from kndar.datasets.layouts.npz import read_npz_dataset
from kndar.datasets.tables.series import Series, read_series
from kndar.datasets.tables.series_joining import join_series
from kndar.pose.joints import JOINT_INDEX
from tests.support import DEFAULT_ACTIONS, build_skeleton_table

REFERENCE_COLUMNS = {
    name: np.array(values) for name, values in build_skeleton_table(DEFAULT_ACTIONS).to_pydict().items()
}
ROW_COUNT = 240
HIDDEN_MASK = np.arange(ROW_COUNT) % 40 < 10


@pytest.fixture
def load_columns(tmp_path):
    """A function that writes columns as a key point file, and reads the file as a series."""

    def write_and_read(columns):
        uri = str(tmp_path / "table.parquet")
        pq.write_table(pa.table(columns), uri)
        return read_series(
            Source("dash", "keypoints", uri, "1", size_px=(640, 480)), uri, 1, DEFAULT_SETTINGS
        )

    return write_and_read


@pytest.mark.parametrize(
    "format_name",
    [
        lambda side, part, axis: f"{side}{part.title()}_{axis}",
        lambda side, part, axis: f"{side[:1].upper()}{part.title()}.{axis.upper()}",
        lambda side, part, axis: f"{part.title()}{side.title()}{axis.upper()}",
        lambda side, part, axis: f"{axis}_{side}_{part}".upper(),
        lambda side, part, axis: f"pose_{side}_{part}_{axis}",
    ],
)
def test_read_series_column_aliases_give_same_values(load_columns, format_name):
    def rename_column(name):
        if name == "t_s":
            return name
        side, part, axis = re.fullmatch(r"(left|right|)_?(\w+)_(.)", name).groups()
        return format_name(side, part, axis)

    np.testing.assert_array_equal(
        load_columns({rename_column(name): REFERENCE_COLUMNS[name] for name in REFERENCE_COLUMNS}).values,
        load_columns(REFERENCE_COLUMNS).values,
    )


@pytest.mark.parametrize(
    "column_overrides",
    [
        *(
            {
                f"left_wrist_{axis}": np.where(HIDDEN_MASK, sentinel, REFERENCE_COLUMNS[f"left_wrist_{axis}"])
                for axis in "xy"
            }
            for sentinel in (0, -1, -999, 9999)
        ),
        *(
            {f"left_wrist_{name}": np.where(HIDDEN_MASK, 0, max_score)}
            for name, max_score in (("visibility", 0.9), ("conf", 90), ("v", 2))
        ),
    ],
)
def test_read_series_sentinel_or_zero_score_gives_nan(load_columns, column_overrides):
    assert (
        np.isnan(
            load_columns(REFERENCE_COLUMNS | column_overrides).values[:, JOINT_INDEX["left_wrist"], 0]
        ).tolist()
        == HIDDEN_MASK.tolist()
    )


def test_read_series_normalized_coordinates_are_scaled_to_pixels(load_columns):
    sizes_px = {"x": 640, "y": 480}
    normalized = {
        name: values / sizes_px[name[-1]] for name, values in REFERENCE_COLUMNS.items() if name != "t_s"
    }
    np.testing.assert_allclose(
        load_columns(REFERENCE_COLUMNS | normalized).values, load_columns(REFERENCE_COLUMNS).values, atol=1e-3
    )


def test_read_series_milliseconds_are_converted_to_seconds(load_columns):
    columns = {name: values for name, values in REFERENCE_COLUMNS.items() if name != "t_s"}
    series = load_columns(columns | {"t_ms": 1000 * REFERENCE_COLUMNS["t_s"]})
    np.testing.assert_allclose(series.times_s, REFERENCE_COLUMNS["t_s"])


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({name: REFERENCE_COLUMNS[name] for name in ("t_s", "nose_x", "nose_y")}, "too few joints"),
        (REFERENCE_COLUMNS | {"t_s": np.arange(ROW_COUNT) // 2 / 3}, "the time 0 s is repeated"),
        (REFERENCE_COLUMNS | {"t_s": REFERENCE_COLUMNS["t_s"] * 1000}, "name it t_ms"),
        (REFERENCE_COLUMNS | {"t_s": REFERENCE_COLUMNS["t_s"] % 25.01}, "line 152: the clock goes back"),
        (
            {
                name: (values - 400) / 300 if name != "t_s" else values
                for name, values in REFERENCE_COLUMNS.items()
            },
            "outside its 640x480",
        ),
        (
            {"t_s": pa.repeat(0.0, 12_000_000), "nose_x": pa.repeat(1.0, 12_000_000)},
            "12,000,000 rows are over the limit",
        ),
    ],
)
def test_read_series_invalid_table_raises_its_cause(load_columns, columns, cause):
    with pytest.raises(InputError, match=cause):
        load_columns(columns)


@pytest.mark.parametrize(
    "order",
    [
        np.arange(ROW_COUNT)[::-1],
        np.roll(np.arange(ROW_COUNT), 100),
        np.random.default_rng(0).permutation(ROW_COUNT),
    ],
)
def test_read_series_unsorted_rows_are_sorted(load_columns, order):
    np.testing.assert_array_equal(
        load_columns({name: REFERENCE_COLUMNS[name][order] for name in REFERENCE_COLUMNS}).values,
        load_columns(REFERENCE_COLUMNS).values,
    )


def test_join_series_nested_file_replaces_only_its_span():
    long_series = Series(np.arange(60), np.zeros((60, 1)), ("a",))
    short_series = Series(np.arange(10, 15), np.full((5, 1), 10.0), ("a",))
    joined = join_series([long_series, short_series])
    assert joined.times_s.tolist() == list(range(60))
    assert np.flatnonzero(joined.values).tolist() == list(range(10, 15))


def test_read_npz_dataset_header_declaring_42_gb_raises(tmp_path):
    header = io.BytesIO()
    uri = str(tmp_path / "a.npz")
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (33_000_000, 171)}
    )
    with zipfile.ZipFile(uri, "w") as archive:
        for name in ("data.npy", "labels.npy"):
            archive.writestr(name, header.getvalue())
    with pytest.raises(InputError, match="over the limit"):
        read_npz_dataset(uri, "1", 30)
