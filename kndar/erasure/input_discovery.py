"""Find a driver's files in a dataset, which erasure reports but never changes."""

from kndar.catalog.index import DatasetIndex, FileOwner
from kndar.config import DEFAULT_SETTINGS
from kndar.core.errors import InputError
from kndar.datasets.dataset import Recording
from kndar.datasets.loader import load_dataset
from kndar.erasure.plan import ErasurePlan
from kndar.storage import filesystem


def find_driver_inputs(plan: ErasurePlan, index: DatasetIndex) -> dict[str, str]:
    """Return the video id of each of the driver's files by URI, from `index` and its dataset's listing.

    Also add the dataset's inputs to `plan.input_uris`, and what stays outside the store to `plan.remaining`.
    """
    recordings = _list_recordings(index)
    owners_by_uri = {uri: list(owners) for uri, owners in index.owners.items()}
    for recording in recordings:
        for source in recording.sources:
            owners_by_uri.setdefault(source.uri, []).append(FileOwner(recording.driver, recording.video_id))
    video_ids_by_uri = {
        uri: str(owner.video_id)
        for uri, owners in owners_by_uri.items()
        for owner in owners
        if plan.subject.matches_name(owner.driver)
    }

    plan.input_uris |= index.get_listed_input_uris()
    driver_recordings = [recording for recording in recordings if plan.subject.matches_name(recording.driver)]
    if index.file_assignments:  # a video directory, which also lists its expired files
        is_listed = any(source.version for recording in driver_recordings for source in recording.sources)
    else:
        is_listed = bool(driver_recordings)
        plan.input_uris.update(source.uri for recording in recordings for source in recording.sources)
    if is_listed:
        entry_kind = "videos" if index.file_assignments else "rows"
        plan.unerased_messages.append(
            f"{index.dataset_uri}: still lists the driver; "
            f"take out their {entry_kind}, labels and reviews, or the next run reads them again"
        )
    plan.unerased_messages += [
        f"{uri}: is in a dataset, which kndar never changes"
        for uri in video_ids_by_uri
        if _is_present_or_inaccessible(uri)
    ]
    if unowned_uris := index.get_input_uris() - owners_by_uri.keys():
        plan.unerased_messages.append(
            f"{index.uri}: does not say whose {len(unowned_uris)} files were, "
            f"such as {min(unowned_uris)}; their tables stay"
        )
    return video_ids_by_uri


def _list_recordings(index: DatasetIndex) -> tuple[Recording, ...]:
    try:
        return load_dataset(
            index.dataset_uri, DEFAULT_SETTINGS.dataset, file_assignments=index.file_assignments
        ).recordings
    except InputError:  # the dataset has been renamed or removed
        return ()


def _is_present_or_inaccessible(uri: str) -> bool:
    try:
        return bool(filesystem.get_file_info(uri))
    except InputError:
        return True
