import pyarrow as pa
import pytest

from kndar.core.errors import InputError
from kndar.storage import artifacts, filesystem


@pytest.fixture
def table_uri(root_uri):
    uri = filesystem.join_uri(root_uri, "table.parquet")
    artifacts.write_table(uri, pa.table({"a": [1.5]}), {"size_px": [4, 3]})
    return uri


def test_read_metadata_written_table_returns_its_metadata(table_uri):
    assert artifacts.read_metadata(table_uri) == {"size_px": [4, 3]}


def test_read_table_written_table_returns_its_rows(table_uri):
    table, _ = artifacts.read_table(table_uri)
    assert table.to_pydict() == {"a": [1.5]}


def test_read_json_newer_format_raises(tmp_path):
    (tmp_path / "new.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="newer kndar"):
        artifacts.read_json(str(tmp_path / "new.json"))
