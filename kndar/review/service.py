"""The operations of the review server: reserve queue items, render clips, and save decisions."""

import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from kndar.catalog.review_log import ReviewLog, ReviewLogEntry
from kndar.config import Settings
from kndar.core.errors import InputError
from kndar.core.types import Span
from kndar.datasets.classes import UNLISTED_CLASS_OFFSET
from kndar.datasets.dataset import Dataset, Recording
from kndar.datasets.reviews.labels import apply_reviews
from kndar.outputs.result_files import PublishedResults, compute_input_hash
from kndar.outputs.run_results import RecordingResult
from kndar.pipeline.publishing.clips import pad_span, render_clip
from kndar.review.queue import ReviewItem, iterate_review_queue
from kndar.storage import filesystem
from kndar.storage.cache_keys import compute_cache_key
from kndar.storage.layout import Store

BATCH_SIZE = 8
RESERVATION_TIMEOUT_S = 120
MAX_CLIP_S = 20
# How far a reviewed event may end after the end of its recording.
END_TOLERANCE_S = 1


class _Reservation(NamedTuple):
    tab_id: str
    expires_at_s: float


class ReviewService:
    """The review queue of one dataset, shared by all of the server's threads and browser tabs."""

    def __init__(
        self, store: Store, dataset: Dataset, published: PublishedResults, settings: Settings
    ) -> None:
        self._store = store
        self._settings = settings
        self._log = ReviewLog(store, dataset.uri)
        self._results = {str(result.recording.video_id): result for result in published.results}
        self.classes = published.classes
        self.dataset_uri = dataset.uri
        self._queue: Iterator[ReviewItem] = iterate_review_queue(published.results)
        self._dequeued_items: dict[str, ReviewItem] = {}
        self._reservations: dict[str, _Reservation] = {}
        self._entries: dict[str, list[ReviewLogEntry]] = {}
        self._lock = threading.Lock()

    def list_recordings(self) -> list[dict[str, Any]]:
        """Return the id, driver and duration in seconds of each published recording."""
        return [
            {"id": video_id, "driver": result.recording.driver, "duration": result.duration_s}
            for video_id, result in self._results.items()
        ]

    def reserve_items(self, tab_id: str, skipped_subjects: set[str]) -> list[dict[str, Any]]:
        """Reserve up to `BATCH_SIZE` review items for `tab_id`, for `RESERVATION_TIMEOUT_S` seconds.

        Items that other tabs have reserved are returned only if no other item is left.
        """
        with self._lock:
            now_s = time.monotonic()
            available = []
            reserved = []
            for subject in self._iterate_open_subjects():
                if subject in skipped_subjects:
                    continue
                reservation = self._reservations.get(subject)
                if reservation and reservation.tab_id != tab_id and now_s <= reservation.expires_at_s:
                    reserved.append(subject)
                else:
                    available.append(subject)
                if len(available) == BATCH_SIZE:
                    break
            self._reservations |= dict.fromkeys(
                available, _Reservation(tab_id, now_s + RESERVATION_TIMEOUT_S)
            )
            subjects = available or reserved[:BATCH_SIZE]
            return [self._serialize_item(subject, self._dequeued_items[subject]) for subject in subjects]

    def _iterate_open_subjects(self) -> Iterator[str]:
        """Yield the subjects that have no decision, dequeuing more items as needed."""
        reviewed_subjects = {entry.subject for entries in self._entries.values() for entry in entries}
        yield from [subject for subject in self._dequeued_items if subject not in reviewed_subjects]
        for review_item in self._queue:
            subject = compute_cache_key(review_item.segment)
            self._dequeued_items[subject] = review_item
            if subject not in reviewed_subjects:
                yield subject

    def list_events(self, video_id: str) -> list[dict[str, Any]]:
        """Return a recording's events with the decisions of its review log applied."""
        result = self._get_result(video_id)
        entries = self._log.read_entries(result.recording.video_id)
        recording = self._apply_entries(result.recording, entries)
        subjects = {entry.get_segment(recording.video_id): entry.subject for entry in entries}
        events = []
        for event in replace(result, recording=recording).reviewed_events:
            if event.predicted:
                subject = compute_cache_key(event.predicted.segment)
                review_item = ReviewItem("event", event.segment, event.predicted)
            else:
                subject = subjects.get(event.segment, compute_cache_key(event.segment))
                review_item = ReviewItem("near miss", event.segment)
            events.append(self._serialize_item(subject, review_item) | {"review": event.review})
        return events

    def _apply_entries(self, recording: Recording, entries: list[ReviewLogEntry]) -> Recording:
        reviews = self._log.convert_to_reviews(recording.video_id, entries)
        reviews = [review for review in reviews if review.segment.class_id in self.classes.names]
        [reviewed] = apply_reviews([replace(recording, labels=())], reviews, self.classes, [])
        return replace(
            recording,
            review_decisions=tuple(dict.fromkeys([*recording.review_decisions, *reviewed.review_decisions])),
        )

    def _serialize_item(self, subject: str, review_item: ReviewItem) -> dict[str, Any]:
        video_id, class_id, start_s, end_s = review_item.segment
        event = review_item.event
        result = self._results[str(video_id)]
        started_at = result.recording.started_at
        predicted = None
        if event and review_item.kind == "event":
            predicted = (event.segment.class_id, event.segment.start_s, event.segment.end_s)
        clip_span = review_item.segment.span
        if review_item.kind != "stretch":
            clip_span = pad_span(clip_span, result.duration_s)
        return {
            "subject": subject,
            "kind": review_item.kind,
            "video": str(video_id),
            "at": f"{started_at + timedelta(seconds=start_s):%Y-%m-%d %H:%M:%S}" if started_at else None,
            "class_id": class_id,
            "start_s": start_s,
            "end_s": end_s,
            "shown": clip_span,
            "predicted": predicted,
            "confidence": event.confidence if event else None,
            "side": event.side if event else None,
            "runner_up": event.runner_up if event else None,
        }

    def get_clip(self, video_id: str, span: Span, skeleton: bool) -> bytes:
        """Return `span` of a recording as MP4, from the store's cache or newly rendered."""
        result = self._get_result(video_id)
        if not 0 <= span.start_s < span.end_s <= span.start_s + MAX_CLIP_S:
            raise InputError(
                f"invalid clip from {span.start_s:g} s to {span.end_s:g} s: "
                f"it must start at 0 s or later, and last more than 0 s and at most {MAX_CLIP_S} s"
            )
        key = compute_cache_key(compute_input_hash(result.recording), span, skeleton)
        uri = self._store.get_uri("renders", result.features_key, f"{key}.mp4")
        if filesystem.get_file_info(uri):
            return filesystem.read_bytes(uri)
        content = render_clip(result, span, self._settings, skeleton)
        filesystem.write_bytes(uri, content)
        if self._is_erased(result):  # by an `erase` that ran during rendering
            filesystem.delete_file(uri)
        return content

    def save_decision(self, video_id: str, entry: ReviewLogEntry) -> None:
        """Validate `entry`, add its class name, track, model and time, and append it to the log."""
        result = self._get_result(video_id)
        if entry.review != "clean" and entry.class_id not in self.classes.names:
            raise InputError(f"there is no class {entry.class_id}")
        if entry.class_id > UNLISTED_CLASS_OFFSET and entry.class_id not in result.tracks:
            raise InputError(f"{self.classes.names[entry.class_id]} is not among the dataset's classes")
        if not entry.start_s < entry.end_s <= result.duration_s + END_TOLERANCE_S:
            raise InputError("an event must end after it starts, and within its recording")
        server_fields = {
            "class_name": "" if entry.review == "clean" else self.classes.names[entry.class_id],
            "track": result.tracks.get(entry.class_id, ""),
            "model": result.model,
            "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        entries = self._log.add_entry(result.recording.video_id, entry.model_copy(update=server_fields))
        self._cache_entries(video_id, entries)

    def undo_decision(self, video_id: str, entry_id: str) -> None:
        """Remove the entry `entry_id` from the review log of `video_id`."""
        result = self._get_result(video_id)
        self._cache_entries(video_id, self._log.remove_entry(result.recording.video_id, entry_id))

    def _cache_entries(self, video_id: str, entries: list[ReviewLogEntry]) -> None:
        with self._lock:
            self._entries[video_id] = entries

    def _is_erased(self, result: RecordingResult) -> bool:
        return not filesystem.get_file_info(self._store.get_table_uri("features", result.features_key))

    def _get_result(self, video_id: str) -> RecordingResult:
        if video_id not in self._results or self._is_erased(self._results[video_id]):
            raise InputError(f"there is no recording {video_id}, or it has been erased")
        return self._results[video_id]
