"""Select recordings by driver and by start date."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from kndar.core.errors import InputError
from kndar.datasets.dataset import Dataset, Recording, normalize_driver_name
from kndar.datasets.dates import parse_date


@dataclass(frozen=True)
class Selection:
    """A filter on recordings. A field with its default value does not filter."""

    drivers: Sequence[str] = ()
    since: date | None = None
    until: date | None = None
    """Inclusive. Dates are compared as `started_at` gives them, without time zone conversion."""

    def apply_to(self, dataset: Dataset) -> Dataset:
        """Return the matching recordings. Raise an `InputError` for an unknown driver or if none match."""
        requested_drivers = {normalize_driver_name(driver) for driver in self.drivers}
        available_drivers = {normalize_driver_name(recording.driver) for recording in dataset.recordings}
        if missing_drivers := requested_drivers - available_drivers:
            raise InputError(
                f"{dataset.uri}: has no driver {min(missing_drivers)}; `kndar inspect` lists them"
            )
        selected = [
            recording
            for recording in dataset.recordings
            if not requested_drivers or normalize_driver_name(recording.driver) in requested_drivers
        ]
        if self.since or self.until:
            first_date = self.since or date.min
            last_date = self.until or date.max
            selected = [
                recording
                for recording in selected
                if first_date <= _parse_start_date(dataset, recording) <= last_date
            ]
            if not selected:
                raise InputError(
                    f"{dataset.uri}: no selected recording started from {first_date} to {last_date}"
                )
        return dataset.select_recordings(selected)


ALL_RECORDINGS = Selection()


def _parse_start_date(dataset: Dataset, recording: Recording) -> date:
    text = recording.details.get("started_at", "")
    start_date = parse_date(text)
    if not start_date:
        raise InputError(
            f"{dataset.uri}: started_at of recording {recording.video_id} is {text!r}; to select by date, "
            "recordings.csv must give it year first, as in 2027-01-31 08:00"
        )
    return start_date
