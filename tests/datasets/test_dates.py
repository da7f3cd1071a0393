from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kndar import api
from kndar.datasets.dates import parse_datetime

TIME_FORMATS = (
    "%Y-%m-%d %H:%M",
    "%Y/%-m/%-d %-H:%M:%S",
    "%Y.%m.%d %H.%M",
    "%Y-%m-%d %I:%M %p",
    "%Y-%m-%d, %-I:%M%P",
    "%Y%m%d_%H%M%S",
    "%Y%m%d%H%M%S",
    "%Y-%m-%d %H%M",
    "%Y-%m-%d %Hh%M CET",
    "%Y-%m-%dT%H:%M:%S.000",
)


@settings(derandomize=True, max_examples=60)
@given(st.datetimes(datetime(2000, 1, 1), datetime(2099, 1, 1)))
def test_parse_datetime_any_supported_format_returns_same_time(expected):
    expected = expected.replace(second=0, microsecond=0)
    assert {parse_datetime(expected.strftime(time_format)) for time_format in TIME_FORMATS} == {expected}


@pytest.mark.parametrize(
    "text", ["2027-01-31T08:00+01:00", "2027-01-31 08:00:00+01", "2027/01/31 08:00+01:00"]
)
def test_parse_datetime_utc_offset_is_preserved(text):
    assert parse_datetime(text).isoformat() == "2027-01-31T08:00:00+01:00"


def test_parse_datetime_hour_without_minutes_is_accepted():
    assert parse_datetime("2027-01-31 8pm") == datetime(2027, 1, 31, 20)


@pytest.mark.parametrize("text", ["2027-01-04 noon", "2027-01-04 25:00", "2027-01-04 13:00 am", "04/01/2027"])
def test_roster_invalid_time_raises_with_line(tmp_path, text):
    (tmp_path / "van").mkdir()
    (tmp_path / "van/20270104_081500.mp4").touch()
    (tmp_path / "roster.csv").write_text(f"vehicle,driver,from\nvan,ann,{text}\n")
    with pytest.raises(api.InputError, match=r"roster.csv, line 2: from is"):
        api.inspect(tmp_path)
