"""One interface to local directories and object stores. No other module parses a URI."""

import functools
import hashlib
import io
import logging
import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import IO, Any, NamedTuple

import fsspec
import tenacity
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    NoCredentialsError,
    ParamValidationError,
    PartialCredentialsError,
)
from filelock import FileLock
from fsspec.implementations.local import LocalFileSystem

from kndar.core.errors import FileUnavailableError, InputError, StorageError, WriteRefusedError

log = logging.getLogger(__name__)

READ_BLOCK_BYTES = 4 << 20
RETRY_TIMEOUT_S = 45
# botocore's retry delays are random, so it gets few attempts and `retry_on_storage_error` does the backoff.
S3_CONFIG: dict[str, Any] = {"retries": {"mode": "standard", "total_max_attempts": 2}, "connect_timeout": 10}
# The HTTP statuses of a conditional write whose condition is false.
CONFLICT_STATUSES = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.PRECONDITION_FAILED)
# The HTTP statuses of a request that a retry cannot help.
PERMANENT_ERROR_STATUSES = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.METHOD_NOT_ALLOWED,
    HTTPStatus.NOT_IMPLEMENTED,
)

Location = str | os.PathLike[str]


class FileInfo(NamedTuple):
    """The size and version of a file, from a directory listing."""

    size_bytes: int
    version: str
    """Changes whenever the file's content does."""


def _parse_protocol(location: str) -> str:
    """Return the scheme of `location`. fsspec's parser would treat `::` in a name as a protocol chain."""
    match = re.match(r"([a-zA-Z][\w+.-]*)://", location)
    return match[1] if match else "file"


def resolve_uri(location: Location) -> str:
    """Return the canonical form of `location`: an absolute path, or a URI with no trailing slash."""
    location = os.fspath(location)
    protocol = _parse_protocol(location)
    if protocol in ("file", "local"):
        return LocalFileSystem._strip_protocol(location)
    # URIs are logged and stored, so they must hold no secret.
    if re.match(r"\w+://[^/]*:[^/]*@", location) or (protocol.startswith("http") and "?" in location):
        raise InputError(
            f"a {protocol}:// URI contains a password or token; set credentials in environment variables"
        )
    return location.rstrip("/")


def join_uri(directory: str, *parts: str) -> str:
    """Return the URI of `parts` relative to `directory`. An absolute path or a URI replaces `directory`."""
    relative_path = posixpath.join(*parts)
    if "://" in relative_path or relative_path.startswith("/"):
        return resolve_uri(relative_path)
    if "://" not in directory:
        return posixpath.normpath(posixpath.join(directory, relative_path))
    if not relative_path:
        return directory
    # `normpath` would collapse `//`, which in an object key is not the same as `/`.
    uri = directory
    for part in relative_path.rstrip("/").split("/"):
        if part == "..":
            uri = get_parent_uri(uri)
        elif part != ".":
            uri = f"{uri}/{part}"
    return uri


def get_parent_uri(uri: str) -> str:
    """Return the URI of the directory that contains `uri`."""
    return uri.rpartition("/")[0] if "://" in uri else posixpath.dirname(uri)


def get_basename(uri: str) -> str:
    """Return the last path component of `uri`."""
    return posixpath.basename(uri)


def is_bucket(uri: str) -> bool:
    """Return whether `uri` is the root of a bucket."""
    return "://" in uri and "/" not in uri.partition("://")[2]


def get_filesystem(uri: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the fsspec filesystem of `uri`, and the path in it."""
    protocol = _parse_protocol(uri)
    options: dict[str, Any] = {}
    if protocol in ("s3", "s3a"):
        # Other processes write to the store, so a cached listing would be stale.
        options = {"use_listings_cache": False, "config_kwargs": S3_CONFIG}
        if "amazonaws.com" not in os.environ.get("AWS_ENDPOINT_URL", "amazonaws.com"):
            # The credentials of a private endpoint never come from the EC2 metadata service.
            os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    try:
        fs = fsspec.filesystem(
            protocol, **fsspec.get_filesystem_class(protocol)._get_kwargs_from_urls(uri), **options
        )
        return fs, fs._strip_protocol(uri)
    except (ValueError, ImportError) as error:
        raise InputError(f"{uri}: {error}") from error


def get_arrow_filesystem(uri: str) -> tuple[Any, str]:
    """Return an Arrow filesystem and a path for Ray Train, which would otherwise ignore the S3 endpoint."""
    from pyarrow import fs as arrow

    fs, path = get_filesystem(uri)
    if isinstance(fs, LocalFileSystem):
        return arrow.LocalFileSystem(), path
    return arrow.PyFileSystem(arrow.FSSpecHandler(fs)), path


@contextmanager
def _open_filesystem(uri: str, is_write: bool = False) -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
    """Yield the result of `get_filesystem`, and translate the exceptions of the block.

    A `FileUnavailableError` concerns only `uri`, whereas a `StorageError` would affect any other file.
    """
    fs, path = get_filesystem(uri)
    error_type = WriteRefusedError if is_write else FileUnavailableError
    try:
        yield fs, path
    except (NoCredentialsError, PartialCredentialsError) as error:
        raise error_type(f"{uri}: no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY") from error
    except PermissionError as error:
        hint = "; check the AWS_* credentials" if uri.startswith("s3") else ""
        raise error_type(f"{uri}: access denied ({error.strerror or error}){hint}") from error
    except FileNotFoundError as error:
        raise error_type(f"{uri}: no such file, directory or bucket") from error
    except (OSError, BotoCoreError, ClientError) as error:
        if isinstance(fs, LocalFileSystem) or isinstance(error, ParamValidationError):
            cause = getattr(error, "strerror", None) or str(error).splitlines()[-1]
            raise error_type(f"{uri}: {cause}") from error
        raise StorageError(f"{uri}: {error}") from error
    except Exception as error:
        # An interrupted download. aiohttp is matched by name, because it is slow to import.
        if type(error).__module__.startswith("aiohttp"):
            raise StorageError(f"{uri}: {error}") from error
        raise


def _log_first_retry(state: tenacity.RetryCallState) -> None:
    if state.outcome and state.attempt_number == 1:
        log.warning("%s; retrying for %d s", state.outcome.exception(), RETRY_TIMEOUT_S)


retry_on_storage_error = tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: type(error) is StorageError),
    wait=tenacity.wait_exponential(multiplier=0.25, max=4),
    stop=tenacity.stop_after_delay(RETRY_TIMEOUT_S),
    before_sleep=_log_first_retry,
    reraise=True,
)
"""Retries an idempotent function for `RETRY_TIMEOUT_S` while the store is unavailable or throttling."""


def _to_file_info(details: dict[str, Any]) -> FileInfo:
    revision = next((details[key] for key in ("ETag", "etag", "mtime", "created") if details.get(key)), "")
    return FileInfo(details["size"], f"{details['size']}-{revision}")


def parse_size_bytes(version: str) -> int:
    """Return the file size in bytes that is encoded in a `FileInfo.version`."""
    return int(version.partition("-")[0])


@retry_on_storage_error
def get_file_info(uri: str) -> FileInfo | None:
    """Return the size and version of `uri`, or None if there is no such file."""
    with _open_filesystem(uri) as (fs, path):
        try:
            details = fs.info(path)
        except FileNotFoundError:
            return None
    return _to_file_info(details) if details["type"] == "file" else None


@retry_on_storage_error
def list_files(directory: str) -> dict[str, FileInfo]:
    """Return every file below `directory` by relative path. Empty if there is no such directory."""
    with _open_filesystem(directory) as (fs, root):
        if isinstance(fs, LocalFileSystem):
            # fsspec does not follow links, and datasets are often assembled from them.
            paths = (
                f"{subdirectory}/{file_name}"
                for subdirectory, _, file_names in os.walk(root, followlinks=True)
                for file_name in file_names
            )
            listing = {path: fs.info(os.path.realpath(path)) for path in paths if os.path.exists(path)}
        else:
            listing = fs.find(root, detail=True)
    prefix = root.rstrip("/") + "/"
    return {
        path.removeprefix(prefix): _to_file_info(details)
        for path, details in sorted(listing.items())
        if path.startswith(prefix) and details["type"] == "file"
    }


def list_file_uris(directory: str, suffix: str = "") -> list[str]:
    """Return the URIs of the files below `directory` whose paths end with `suffix`."""
    return [f"{directory}/{path}" for path in list_files(directory) if path.endswith(suffix)]


@contextmanager
def open_seekable(uri: str, read_ahead: bool = True) -> Iterator[IO[bytes]]:
    """Open a file of any size, which is downloaded on demand. `read_ahead` prefetches the next block."""
    options: dict[str, Any] = {"cache_type": "none"}
    if read_ahead:
        options = {
            "cache_type": "background",
            "cache_options": {"maxblocks": 4},
            "block_size": READ_BLOCK_BYTES,
        }
    with _open_filesystem(uri) as (fs, path), fs.open(path, "rb", **options) as file:
        yield file


@retry_on_storage_error
def read_bytes(uri: str) -> bytes:
    """Return the whole content of `uri`."""
    with _open_filesystem(uri) as (fs, path):
        return fs.cat_file(path)


def read_text(uri: str) -> str:
    """Return the content of `uri` as UTF-8 text, without any byte order mark."""
    try:
        return read_bytes(uri).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{uri}, line {line}: not UTF-8 text; save the file as UTF-8") from error


@retry_on_storage_error
def write_bytes(uri: str, content: bytes | Path) -> None:
    """Write `content`, or the local file at that path, atomically: readers see all of it or none."""
    with _open_filesystem(uri, is_write=True) as (fs, path):
        if isinstance(fs, LocalFileSystem):
            _write_local_file(Path(path), content)
        elif isinstance(content, Path):
            fs.put_file(str(content), path)
        else:
            fs.pipe_file(path, content)


def _write_local_file(path: Path, content: bytes | Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.draft")
    with (
        temporary_path.open("wb") as file,
        content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as source,
    ):
        shutil.copyfileobj(source, file)
        file.flush()
        os.fsync(file.fileno())  # otherwise a power failure after the rename could leave an empty file
    temporary_path.replace(path)


def is_temporary_file(uri: str) -> bool:
    """Return whether `uri` is a temporary file of `write_bytes`, which remains if the process is killed."""
    return re.fullmatch(r"\.[0-9a-f]{32}\.draft", get_basename(uri)) is not None


@retry_on_storage_error
def delete_file(uri: str) -> None:
    """Delete `uri` if it exists."""
    with _open_filesystem(uri, is_write=True) as (fs, path), suppress(FileNotFoundError):
        fs.rm_file(path)


def delete_directory(directory: str) -> None:
    """Delete `directory` recursively, including old object versions."""
    with _open_filesystem(directory, is_write=True) as (fs, path):
        fs.rm(path, recursive=True)
    delete_old_versions(directory)


def delete_old_versions(directory: str) -> int:
    """Delete the noncurrent versions and delete markers below `directory`, and return their count."""
    versions = list_old_versions(directory)
    for uri, version_id in versions:
        delete_version(uri, version_id)
    return len(versions)


@retry_on_storage_error
def read_bytes_with_version(uri: str) -> tuple[bytes, str] | None:
    """Return a small file's content and its version for `compare_and_swap`, or None if it is missing."""
    with _open_filesystem(uri) as (fs, path), suppress(FileNotFoundError):
        if "s3" not in fs.protocol:
            content = fs.cat_file(path)
            return content, hashlib.sha256(content).hexdigest()
        with fs.open(path, "rb") as file:  # s3fs reads only the version that it opened
            return file.read(), file.details["ETag"]
    return None


@retry_on_storage_error
def compare_and_swap(uri: str, content: bytes, expected_version: str | None) -> str | None:
    """Write `content` if the file is at `expected_version`, where None means that it does not exist.

    Return the new version, or None on a conflict.
    """
    with _open_filesystem(uri, is_write=True) as (fs, path):
        if "s3" in fs.protocol:
            bucket, key, _ = fs.split_path(path)
            condition = {"IfMatch": expected_version} if expected_version else {"IfNoneMatch": "*"}
            try:
                return _get_s3_client(os.environ.get("AWS_ENDPOINT_URL")).put_object(
                    Bucket=bucket, Key=key, Body=content, **condition
                )["ETag"]
            except ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] not in CONFLICT_STATUSES:
                    raise
        elif isinstance(fs, LocalFileSystem):
            with FileLock(Path(path).with_name(".lock")):
                _, current_version = read_bytes_with_version(uri) or (None, None)
                if current_version == expected_version:
                    write_bytes(uri, content)
        else:
            raise WriteRefusedError(
                f"{uri}: a store must be a directory or on S3, where writes can be conditional"
            )
    # A conflict may come from a retry whose first attempt succeeded but lost its response.
    stored_content, stored_version = read_bytes_with_version(uri) or (None, None)
    return stored_version if stored_content == content else None


@retry_on_storage_error
def list_old_versions(directory: str) -> list[tuple[str, str]]:
    """Return the URI and version id of each noncurrent version and delete marker below `directory`."""
    with _open_filesystem(directory) as (fs, path):
        if "s3" not in fs.protocol:
            return []
        bucket, prefix, _ = fs.split_path(f"{path}/")
        bucket_uri = directory.removesuffix(prefix.rstrip("/")).rstrip("/")
        with _translate_permanent_errors(directory):
            paginator = _get_s3_client(os.environ.get("AWS_ENDPOINT_URL")).get_paginator(
                "list_object_versions"
            )
            pages = list(paginator.paginate(Bucket=bucket, Prefix=f"{prefix.rstrip('/')}/" if prefix else ""))
    noncurrent_versions = [
        entry for page in pages for entry in page.get("Versions", ()) if not entry["IsLatest"]
    ]
    # Delete markers come last: removing one before the older versions would restore the deleted file.
    delete_markers = [entry for page in pages for entry in page.get("DeleteMarkers", ())]
    return [
        (f"{bucket_uri}/{entry['Key']}", entry["VersionId"]) for entry in noncurrent_versions + delete_markers
    ]


@retry_on_storage_error
def delete_version(uri: str, version_id: str) -> None:
    """Permanently delete one version of an S3 object."""
    with _open_filesystem(uri, is_write=True) as (fs, path), _translate_permanent_errors(uri):
        bucket, key, _ = fs.split_path(path)
        _get_s3_client(os.environ.get("AWS_ENDPOINT_URL")).delete_object(
            Bucket=bucket, Key=key, VersionId=version_id
        )


@contextmanager
def _translate_permanent_errors(uri: str) -> Iterator[None]:
    """Raise a `FileUnavailableError`, which is not retried, for a missing permission or an object lock."""
    try:
        yield
    except ClientError as error:
        if error.response["ResponseMetadata"]["HTTPStatusCode"] in PERMANENT_ERROR_STATUSES:
            raise FileUnavailableError(f"{uri}: {error}") from error
        raise


@functools.cache
def _get_s3_client(endpoint: str | None) -> Any:
    """Return a boto3 client, since s3fs has no If-Match write. `endpoint` is only the cache key."""
    import boto3
    from botocore.config import Config

    return boto3.Session().client("s3", config=Config(**S3_CONFIG))
