import pytest


@pytest.fixture(params=["directory", "bucket"])
def root_uri(request, tmp_path):
    """An empty local directory, or an empty bucket."""
    return str(tmp_path) if request.param == "directory" else request.getfixturevalue("bucket")
