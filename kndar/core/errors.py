"""Exceptions that the CLI prints as one message, with no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class KndarError(Exception):
    """The base class. A command that raises one exits with its `exit_status`."""

    exit_status = 1
    diagnostics: object = None
    """The pipeline's `Diagnostics` up to this error, if it was raised after extraction."""


class InputError(KndarError):
    """A dataset, file, setting or credential is invalid."""

    exit_status = 2


class FileUnavailableError(InputError):
    """A file is missing or access to it is denied. It is never cached, as the content may be valid."""


class InternalError(KndarError):
    """A task failed because of a bug in kndar."""


class StorageError(KndarError):
    """A request to the storage backend failed. It is never attributed to the file being read."""


class WriteRefusedError(StorageError):
    """The storage backend is reachable, but rejected a write."""

    exit_status = 2


@contextmanager
def require_extra(extra: str, command: str) -> Iterator[None]:
    """Convert a failed import into an `InputError` that tells how to install `extra` for `command`."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"run `pip install {error.name}`, or install kndar with its `{extra}` extra"
        raise InputError(f"{command} needs {error.name}; {advice}") from error
