"""Remove a driver from the states that `nightly` stores."""

from collections.abc import Iterable

from kndar.datasets.dataset import normalize_driver_name
from kndar.erasure.plan import JsonDocument
from kndar.erasure.subject import ErasureSubject

FIELDS_BY_VIDEO_ID = ("published", "incomplete_since", "owners", "unfinished")


def find_driver_names(driver: str, states: Iterable[JsonDocument]) -> set[str]:
    """Return the normalized name of `driver`, and each name that `states` record it changing from or to."""
    renames = [
        (former, normalize_driver_name(current))
        for state in states
        for former, current in state["renamed"].items()
    ]
    names = {normalize_driver_name(driver)}
    for _ in range(2):  # from a former name to the current one, and from there to the other former ones
        names = names.union(*(pair for pair in renames if names.intersection(pair)))
    return names


def redact_nightly_state(subject: ErasureSubject, indexed_ids: set[str], state: JsonDocument) -> JsonDocument:
    """Return `state` without the driver. `indexed_ids` are their recordings in the dataset's index."""
    owners = state["owners"]
    video_ids = {video_id for video_id, name in owners.items() if subject.matches_name(name)}
    video_ids |= indexed_ids - owners.keys()
    redacted = dict(state)
    for field in FIELDS_BY_VIDEO_ID:
        redacted[field] = {key: value for key, value in state[field].items() if key not in video_ids}
    redacted["renamed"] = {
        former: current for former, current in state["renamed"].items() if not subject.matches_name(current)
    }
    redacted["gate_trips"] = [video_id for video_id in state["gate_trips"] if video_id not in video_ids]
    return redacted
