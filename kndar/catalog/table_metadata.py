"""The Parquet metadata of a table that a reader computed from a video."""

from pydantic import BaseModel, ConfigDict

from kndar.core.types import Span

_STORED_NAMES = {
    "error": "fault",
    "frozen_spans": "frozen",
    "occupied_fraction": "seated",
    "camera_shifts": "knocks",
    "occupant_positions": "seats",
}


class VideoTableMetadata(BaseModel):
    """Only a pose reader sets the last four fields. A plugin's reader may add other keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="allow",
        alias_generator=lambda name: _STORED_NAMES.get(name, name),
        validate_by_name=True,
        serialize_by_alias=True,
    )

    size_px: tuple[int, int] | None = None
    duration_s: float | None = None
    error: str | None = None
    """The reason that part of the video is unusable."""
    frozen_spans: tuple[Span, ...] = ()
    occupied_fraction: float | None = None
    """The fraction of samples in which a person was tracked."""
    camera_shifts: tuple[tuple[float, float, float], ...] = ()
    """For each shift, its time in seconds and the total x and y offset in pixels from then on."""
    occupant_positions: tuple[tuple[float, float, float], ...] = ()
    """For each occupant, the x and y of the neck and the body size, in pixels. The driver is first."""
