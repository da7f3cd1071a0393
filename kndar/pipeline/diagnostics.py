"""What a command reports besides its result: the recordings that it extracted, and what it skipped."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from kndar.core.errors import KndarError
from kndar.pipeline.records import ExtractedRecording
from kndar.pipeline.skipped_inputs import SkippedInput

settings_log = logging.getLogger("kndar.settings")
"""The logger for settings that have no effect. `open_context` prints each of its messages once."""


@dataclass(frozen=True)
class Diagnostics:
    """A command that runs several pipelines adds up their diagnostics with `+`."""

    recordings: Sequence[ExtractedRecording] = ()
    errors: Sequence[SkippedInput] = ()
    """The errors of the stages after extraction. Each recording has its own extraction errors."""

    def __add__(self, other: Diagnostics) -> Diagnostics:
        return Diagnostics((*self.recordings, *other.recordings), (*self.errors, *other.errors))

    def list_skipped_inputs(self) -> list[SkippedInput]:
        """Return the errors of all stages, without duplicates."""
        extraction_errors = (error for extracted in self.recordings for error in extracted.errors)
        return list(dict.fromkeys((*extraction_errors, *self.errors)))

    def count_extracted_files(self) -> int:
        """Return the number of files that were read for the first time."""
        files = (file for extracted in self.recordings for file in extracted.files)
        return len({file.path for file in files if file.status == "done"})


NO_DIAGNOSTICS = Diagnostics()


@contextmanager
def attach_to_errors(diagnostics: Diagnostics) -> Iterator[None]:
    """Attach `diagnostics` to a `KndarError` that escapes, for the summary of the failed command."""
    try:
        yield
    except KndarError as error:
        error.diagnostics = diagnostics
        raise
