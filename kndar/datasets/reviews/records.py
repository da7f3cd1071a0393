"""A review as the loader applies it, whether it comes from a CSV file or from a store's review log."""

from typing import NamedTuple

from kndar.core.errors import InputError
from kndar.core.types import Segment
from kndar.datasets.dataset import DatasetWarning, ReviewDecision, ReviewKind


class ReviewRecord(NamedTuple):
    """A review decision with its origin, and the class name and track that were recorded with it."""

    decision: ReviewDecision
    origin: str
    """The file or log entry that it comes from. Reviews with the same origin do not override each other."""
    line: int = 0
    """0 for a log entry."""
    class_name: str = ""
    track: str = ""

    @property
    def segment(self) -> Segment:
        return self.decision.segment

    def create_warning(self, cause: str, action: str) -> DatasetWarning:
        """Return a warning that names the review's origin and line."""
        return DatasetWarning(self.origin, self.line, cause, action)

    def create_error(self, cause: str) -> InputError:
        """Return an error that names the review's origin and line."""
        position = f"{self.origin}, line {self.line}" if self.line else self.origin
        return InputError(f"{position}: {cause}")


def create_decision(
    kind: ReviewKind, segment: Segment, predicted: Segment | None = None, model_id: str = ""
) -> ReviewDecision:
    """Return a decision. A confirmation whose `segment` differs from `predicted` is a correction."""
    if predicted is None or kind == "added":
        predicted = segment
    if kind == "confirmed" and predicted != segment:
        kind = "corrected"
    return ReviewDecision(kind, segment, predicted, model_id)
