"""The base classes of command results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

SKIPPED_INPUTS_EXIT_STATUS = 3
"""The exit status of a command that succeeded, but skipped or truncated some inputs."""


@dataclass(frozen=True, kw_only=True)
class Result:
    """The result of a command. Its fields are public, as attributes and as keys of the JSON output."""

    set_aside: Sequence[str] = ()
    """A message for each input that was skipped or truncated."""
    error: str | None = None
    """The reason for a partial failure."""

    @property
    def status_code(self) -> int:
        """The exit status of the process. A subclass overrides it with an `exit_status` attribute."""
        if hasattr(self, "exit_status"):
            return self.exit_status
        if self.error:
            return 1
        return SKIPPED_INPUTS_EXIT_STATUS if self.set_aside else 0

    def as_json(self) -> dict[str, Any]:
        """Return the document that `--json` prints. Keys are field names without the suffix `_uri`."""
        from pydantic_core import to_jsonable_python

        fields = {name.removesuffix("_uri"): getattr(self, name) for name in self.__dataclass_fields__}
        if not self.error:
            del fields["error"]
        return to_jsonable_python(fields)

    def wait(self) -> None:
        """Block until any background activity of the command, such as a server, has ended."""

    def to_display_fields(self) -> dict[str, Any]:
        """Return the fields that are printed without `--json`."""
        return self.as_json()


@dataclass(frozen=True, kw_only=True)
class JobResult(Result):
    """The result of a command that runs tasks on the cluster."""

    extracted: int = 0
    """The number of files that were extracted, as opposed to loaded from the cache."""
    summary: str | None = None
    """The URI of the job's timings, or None if it ran no tasks."""
