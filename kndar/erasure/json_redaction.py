"""Remove a driver from JSON data."""

from typing import Any

from kndar.erasure.message_matching import compile_mention_pattern
from kndar.erasure.subject import ErasureSubject

NAME_FIELDS = ("drivers", "drivers_in_training", "folds", "details", "could_be", "removed")
FREE_TEXT_FIELDS = ("set_aside", "setAside", "cameras", "problems", "reason", "error")
PLACEHOLDER = "(erased)"


class JsonRedactor:
    """Removes the identifiers of one `ErasureSubject` from parsed JSON."""

    def __init__(self, subject: ErasureSubject) -> None:
        self._subject = subject
        self._mention_pattern = compile_mention_pattern(subject)

    def redact_value(self, value: Any, field: str = "") -> Any:
        """Return `value`, which is stored under `field`, without the driver's records, names and messages.

        A matching list element is removed, and any other matching value becomes `PLACEHOLDER`.
        """
        if isinstance(value, dict):
            return {key: self.redact_value(child, key) for key, child in value.items()}
        if isinstance(value, list):
            return [
                self.redact_value(element, field)
                for element in value
                if not self._matches_value(element, field)
            ]
        return PLACEHOLDER if self._matches_value(value, field) else value

    def _matches_value(self, value: Any, field: str) -> bool:
        if isinstance(value, dict):
            return self._matches_record(value)
        if field == "unobserved" and not isinstance(value, list):
            return str(value) in self._subject.video_ids
        if field in FREE_TEXT_FIELDS:
            return any(map(self._matches_text, value if isinstance(value, list) else [value]))
        return field in NAME_FIELDS and self._subject.matches_name(value)

    def _matches_record(self, record: dict[str, Any]) -> bool:
        """Match on the record's ids. Its `message` is searched only if it names no driver."""
        if record.get("uri") in self._subject.file_uris:
            return True
        names = [record[field] for field in ("driver", "person") if record.get(field) is not None]
        if names:
            return self._subject.matches_any_name(names)
        return str(record.get("video_id")) in self._subject.video_ids or self._matches_text(
            record.get("message")
        )

    def _matches_text(self, value: object) -> bool:
        return isinstance(value, str) and self._mention_pattern.search(value) is not None
