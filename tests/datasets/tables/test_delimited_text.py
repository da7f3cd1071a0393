import pytest
from hypothesis import given
from hypothesis import strategies as st

from kndar.core.errors import InputError
from kndar.datasets.labels.aicity_annotations import read_annotations
from kndar.datasets.labels.class_files import read_classes
from kndar.datasets.labels.label_tables import read_segments
from kndar.datasets.layouts.aicity import AiCityTake, read_video_ids
from kndar.datasets.layouts.manifest import read_manifest
from kndar.datasets.tables.delimited_text import parse_time_s
from kndar.datasets.tables.time_series import SENSOR_LIMITS, read_time_table
from kndar.storage.filesystem import write_bytes


def write_memory_file(text):
    uri = "memory://text/file.csv"
    write_bytes(uri, text.encode())
    return uri


@pytest.mark.parametrize("text", ["77.5", "77,5", "77.5 s", "1:17.5", "01:17,5", "0:01:17.5", "7.75E1"])
def test_parse_time_s_supported_format_returns_seconds(text):
    assert parse_time_s(text) == 77.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,234", "its comma could mark decimals or thousands"),
        ("1:75", "it must be seconds, m:ss or h:mm:ss"),
        ("1:2:3:4", "it must be seconds, m:ss or h:mm:ss"),
        ("-3", "a time cannot be negative"),
        ("nan", "it must be a number"),
        ("inf", "it must be a number"),
        ("soon", "it must be a number"),
        ("1e999", "it is too large"),
    ],
)
def test_parse_time_s_invalid_text_raises_its_cause(text, message):
    with pytest.raises(ValueError, match=message):
        parse_time_s(text)


@pytest.mark.parametrize("text", ["1,200.5", "1.200,5", "1\N{NO-BREAK SPACE}200,5", "1200,5"])
def test_parse_time_s_unambiguous_thousands_separator_is_accepted(text):
    assert parse_time_s(text) == 1200.5


def test_read_segments_semicolon_separator_treats_comma_as_decimal():
    assert read_segments(write_memory_file("1;3;8,125;12,345"))[0].segment == (1, 3, 8.125, 12.345)


def test_read_segments_first_row_with_words_and_units_is_not_skipped():
    assert len(read_segments(write_memory_file("trip,Class 3,8 s,31 s\ntrip,Class 4,40 s,50 s"))) == 2


@given(st.integers(0, 48 * 360000))
def test_parse_time_s_formatted_clock_time_round_trips(centiseconds):
    minutes, remainder = divmod(centiseconds, 6000)
    text = f"{minutes // 60}:{minutes % 60:02}:{remainder / 100:05.2f}"
    assert parse_time_s(text) == pytest.approx(centiseconds / 100)


@pytest.mark.parametrize(
    "text",
    [
        "1 3 8.5 31\ntrip 4 61 70\n",
        "\ufeff1\t3\t8,5\t31\r\n\r\ntrip\t4\t61\t70\r\n",
        "  1   3  8,5  31 \n# checked\ntrip 4 1:01 0:01:10",
        "Labels of week 12\n\nVideo ID;Class;Start;End\n1;Class 3;8,5;31\n;;;\ntrip;4;61;70\n",
        'end_s,note,start_s,class_id,video_id\n31,"a, b",8.5,3.0,1.0\n70,,61,4,"trip"\n',
        "1 3 8.5 31 0.93\ntrip 4 61 70 0.5\n",
    ],
)
def test_read_segments_any_dialect_returns_same_segments(text):
    assert [row.segment for row in read_segments(write_memory_file(text))] == [
        (1, 3, 8.5, 31),
        ("trip", 4, 61, 70),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 3 8\n1 3 8 9\n", "line 1: 3 values"),
        ("1 3 8 9\n\n1 3 9 8\n", "line 3: it ends at 8 s, before"),
        ("1 3 8 9\n1 drink 9 10\n", "line 2: class_id is 'drink'"),
        ("1,3,8\n1,3,9\n", "line 1: 3 values"),
        ("1,3,8,5,31,5\n", "line 1: 6 values"),
    ],
)
def test_read_segments_invalid_row_raises_with_line(text, message):
    with pytest.raises(InputError, match=message):
        read_segments(write_memory_file(text))


def test_read_classes_csv_with_header_returns_names_without_background():
    text = 'id,name\n0,Background\n2,"phone, right"\n\n1 drinking\n'
    assert read_classes(write_memory_file(text)).names == {1: "drinking", 2: "phone, right"}


@pytest.mark.parametrize(
    "text",
    [
        "t_s,acc_x\n0,1.5\n0.5,\n1,3\n",
        "Export\r\nT_s;Acc X\r\n1;3\r\n\r\n0;1,5\r\n;\r\n0,5;N/A\r\n",
        "acc_x\tt_s\n1.5\t0:00\n\t0:00.5\n3\t0:00:01\n",
        "t_s,acc_x\n00:00:00,1.5\n00:00:00.5,\n00:00:01,3\n",
    ],
)
def test_read_time_table_any_dialect_returns_same_series(text):
    table = read_time_table(write_memory_file(text), str, SENSOR_LIMITS)
    assert table.times_s.tolist() == [0, 0.5, 1]
    assert table.columns["acc_x"] == pytest.approx([1.5, float("nan"), 3], nan_ok=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t_s,a\n0,1\n\n1,oops\n", "line 4: a is 'oops'"),
        ("t_s,a\n0,1\n,2\n", "line 3: t_s is empty"),
        ("t_s,a\n0,1\n1,2,3\n", "line 3: 3 values"),
        ("t_s,a\n1798884000,1\n", "counts seconds from the start"),
        ("time,a\n0,1\n", "t_s"),
    ],
)
def test_read_time_table_invalid_row_raises_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        read_time_table(write_memory_file(text), str, SENSOR_LIMITS)


TOKENS = st.sampled_from(
    [*',,,;;\t\n\n\r" #:.-\x00é²', "1", "07", "2.5", "0:17", "NA", "Class 3", "Dashboard_user_id_1_2", "dash"]
)
READERS_BY_HEADER = {
    "": read_segments,
    "1 a\n": read_classes,
    "video_id,files\n": read_video_ids,
    "t_s,a\n": lambda uri: read_time_table(uri, str, SENSOR_LIMITS),
    "video_id,driver,view,path,offset_s\n": lambda uri: read_manifest(uri, {}, []),
    "Filename,Start Time,End Time,Label\n": lambda uri: read_annotations(uri, [AiCityTake(1, 2)], []),
}


@pytest.mark.parametrize("header", READERS_BY_HEADER)
@given(st.lists(TOKENS, max_size=40), st.booleans())
def test_text_reader_arbitrary_text_succeeds_or_raises_with_uri(header, tokens, has_header):
    uri = write_memory_file((header if has_header else "") + "".join(tokens))
    try:
        READERS_BY_HEADER[header](uri)
    except InputError as error:
        assert uri in str(error)
