"""The decisions that `kndar review` saves: one log for each recording, with concurrent writers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from kndar.core.concurrency import map_concurrently
from kndar.core.types import Segment, VideoId
from kndar.datasets.dataset import ReviewKind
from kndar.datasets.reviews.records import ReviewRecord, create_decision
from kndar.storage import artifacts
from kndar.storage.cache_keys import compute_cache_key
from kndar.storage.layout import Store

Name = Annotated[str, Field(min_length=1, max_length=100)]


class ReviewLogEntry(BaseModel):
    """One review decision, as the page sends it and the log stores it."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    id: Name
    """An idempotency key that the client generates, so a retried request adds no entry."""
    subject: Name
    """The key of the reviewed event or stretch. The last entry for a subject overrides earlier ones."""
    review: ReviewKind
    class_id: int
    start_s: float = Field(ge=0)
    end_s: float
    predicted: tuple[int, float, float] | None = None
    """The class id, start and end of the event that was displayed."""
    class_name: str = ""
    track: str = ""
    model: str = ""
    created_at: str = Field(default="", alias="at")
    """In ISO 8601 format. The alias is storage format."""

    def get_segment(self, video_id: VideoId) -> Segment:
        return Segment(video_id, self.class_id, self.start_s, self.end_s)


@dataclass(frozen=True)
class ReviewLog:
    """The stored review decisions of one dataset, updated by compare-and-swap."""

    store: Store
    dataset_uri: str

    @property
    def _directory(self) -> str:
        return self.store.get_uri("verdicts", compute_cache_key(self.dataset_uri))

    def get_uri(self, video_id: VideoId) -> str:
        """Return the URI of the log of `video_id`, whose file name is a hash of that id."""
        return f"{self._directory}/{compute_cache_key(str(video_id))}.json"

    def read_reviews(self) -> list[ReviewRecord]:
        """Return the effective reviews of all recordings."""
        reviews = []
        for document in map_concurrently(artifacts.read_json, self.store.list_files(self._directory)):
            reviews += self.convert_to_reviews(document["video_id"], _parse_entries(document))
        return reviews

    def read_entries(self, video_id: VideoId) -> list[ReviewLogEntry]:
        """Return the entries of `video_id`, oldest first."""
        document, _ = artifacts.read_json_with_version(self.get_uri(video_id))
        return _parse_entries(document)

    def add_entry(self, video_id: VideoId, entry: ReviewLogEntry) -> list[ReviewLogEntry]:
        """Append `entry` unless its id is in the log, and return all of the recording's entries."""

        def append_entry(entries: list[ReviewLogEntry]) -> list[ReviewLogEntry]:
            is_duplicate = any(other.id == entry.id for other in entries)
            return entries if is_duplicate else [*entries, entry]

        return self._update_entries(video_id, append_entry)

    def remove_entry(self, video_id: VideoId, entry_id: str) -> list[ReviewLogEntry]:
        """Remove the entry `entry_id` if it exists, and return the recording's remaining entries."""
        return self._update_entries(
            video_id, lambda entries: [entry for entry in entries if entry.id != entry_id]
        )

    def convert_to_reviews(self, video_id: VideoId, entries: list[ReviewLogEntry]) -> list[ReviewRecord]:
        """Return a review for the last of `entries` of each subject. Each has a distinct origin."""
        log_uri = self.get_uri(video_id)
        reviews = []
        for entry in {entry.subject: entry for entry in entries}.values():
            predicted = Segment(video_id, *entry.predicted) if entry.predicted else None
            decision = create_decision(entry.review, entry.get_segment(video_id), predicted, entry.model)
            origin = f"{log_uri}, verdict {entry.id}"
            reviews.append(ReviewRecord(decision, origin, class_name=entry.class_name, track=entry.track))
        return reviews

    def _update_entries(
        self, video_id: VideoId, update: Callable[[list[ReviewLogEntry]], list[ReviewLogEntry]]
    ) -> list[ReviewLogEntry]:
        uri = self.get_uri(video_id)
        while True:
            document, version = artifacts.read_json_with_version(uri)
            entries = update(_parse_entries(document))
            serialized_entries = [entry.model_dump(by_alias=True) for entry in entries]
            new_document = {"video_id": video_id, "entries": serialized_entries}
            if artifacts.compare_and_swap_json(uri, new_document, version):
                return entries


def _parse_entries(document: Mapping[str, Any]) -> list[ReviewLogEntry]:
    return [ReviewLogEntry.model_validate(entry) for entry in document.get("entries", ())]
