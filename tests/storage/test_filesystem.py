from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest

from kndar.core.errors import InputError
from kndar.storage import filesystem

# More than the 1,000 keys in one page of an S3 listing.
MULTI_PAGE_KEY_COUNT = 1005
PATHS = ["a b/[1]*é#.bin", "van::7/a.mp4"]


def test_file_info_missing_file_returns_none(root_uri):
    assert filesystem.get_file_info(filesystem.join_uri(root_uri, PATHS[0])) is None


def test_file_info_replaced_file_has_new_version(root_uri):
    uri = filesystem.join_uri(root_uri, PATHS[0])
    filesystem.write_bytes(uri, b"one")
    old_version = filesystem.get_file_info(uri).version
    filesystem.write_bytes(uri, b"two!")
    assert filesystem.get_file_info(uri).version != old_version


def test_open_seekable_replaced_file_reads_new_content_from_offset(root_uri):
    uri = filesystem.join_uri(root_uri, PATHS[0])
    filesystem.write_bytes(uri, b"one")
    filesystem.list_files(root_uri)  # a cached listing would have the old size
    filesystem.write_bytes(uri, b"two!")
    with filesystem.open_seekable(uri) as file:
        file.seek(1)
        assert file.read() == b"wo!"


@pytest.mark.parametrize("path", PATHS)
def test_list_files_special_characters_returns_exact_path(root_uri, path):
    uri = filesystem.join_uri(root_uri, path)
    filesystem.write_bytes(uri, b"one")
    assert filesystem.list_files(root_uri) == {path: filesystem.get_file_info(uri)}


def test_list_files_sibling_with_same_prefix_is_excluded(bucket):
    filesystem.write_bytes(f"{bucket}/many-more/x", b"")
    assert filesystem.list_files(f"{bucket}/many") == {}


def test_list_files_several_pages_from_another_writer_returns_all(bucket):
    filesystem.list_files(f"{bucket}/many")  # a cached listing would be empty
    client = boto3.client("s3")

    def create_object(index):
        client.put_object(Bucket=bucket.removeprefix("s3://"), Key=f"many/{index}")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create_object, range(MULTI_PAGE_KEY_COUNT)))
    assert len(filesystem.list_files(f"{bucket}/many")) == MULTI_PAGE_KEY_COUNT


def test_list_files_symlinked_directory_is_followed(tmp_path):
    filesystem.write_bytes(str(tmp_path / "target/a.mp4"), b"abc")
    (tmp_path / "dataset").mkdir()
    (tmp_path / "dataset/user").symlink_to(tmp_path / "target")
    assert filesystem.list_files(str(tmp_path / "dataset"))["user/a.mp4"].size_bytes == 3


def test_join_uri_dot_segments_are_resolved():
    assert filesystem.join_uri("s3://b/set", "./x/../a.mp4") == "s3://b/set/a.mp4"


def test_join_uri_absolute_uri_replaces_directory():
    assert filesystem.join_uri("s3://b/set", "s3://other/a.mp4") == "s3://other/a.mp4"


def test_join_uri_double_slashes_are_preserved():
    _, path = filesystem.get_filesystem(filesystem.join_uri("s3://b//set", "day//a.mp4"))
    assert path == "b//set/day//a.mp4"


def test_resolve_uri_with_password_raises_without_revealing_it():
    with pytest.raises(InputError) as error:
        filesystem.resolve_uri("s3://key:hunter2@bucket/set")
    assert "hunter2" not in str(error.value)


def test_resolve_uri_double_colon_is_not_a_protocol_chain(root_uri):
    uri = filesystem.join_uri(root_uri, "van::7/a.mp4")
    filesystem.write_bytes(uri, b"x")
    assert filesystem.read_bytes(filesystem.resolve_uri(uri)) == b"x"
