"""The `gaze` settings section, which `kndar.config` loads through the `kndar.settings` entry point."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Discriminator, Field, Tag

from kndar.core.settings_section import CommaSeparated, NormalizedName, Region, Role, Section
from kndar.storage import filesystem

# The value of `gaze.depth` that selects depth maps from the dataset's `depth` directory.
DEPTH_FROM_FILES = "files"


def _validate_angle_range(limits_deg: tuple[float, float]) -> tuple[float, float]:
    lower_deg, upper_deg = limits_deg
    if not -180 <= lower_deg < upper_deg <= 180:
        raise ValueError("an angle range must be two increasing values from -180 to 180 degrees")
    return limits_deg


AngleRange = Annotated[tuple[float, float], CommaSeparated, AfterValidator(_validate_angle_range)]
AngleRegion = dict[Literal["yaw_deg", "pitch_deg"], AngleRange]
GazeRegion = Annotated[
    Annotated[Region, Tag("box")] | Annotated[AngleRegion, Tag("angles")],
    Discriminator(lambda value: "angles" if isinstance(value, dict) else "box"),
]
AbsoluteUri = Annotated[str, AfterValidator(filesystem.resolve_uri)]


class GazeSettings(Section):
    """The `gaze.*` settings, which docs/gaze.md describes."""

    role = Role.COMPANION
    view_keys = ("regions",)
    optional_feature_keys = ("model", "regions")
    # The URI is absolute, because the card of an action model stores it.
    model: Annotated[AbsoluteUri | None, Role.MODEL] = None
    regions: Annotated[dict[NormalizedName, dict[NormalizedName, GazeRegion]], Role.FIXED] = Field(
        default_factory=dict
    )
    interval_s: Annotated[float, Role.MODEL] = Field(default=0.5, gt=0)
    backbone: str = "microsoft/resnet-18"
    side_backbone: str | None = None
    fine_tune: bool = False
    depth: str | None = None
    # Below the default, one heatmap cell is larger than a small object.
    size_px: int = Field(default=224, ge=64, le=512, multiple_of=32)
    epochs: int = Field(default=16, ge=1, le=1000)
    energy_weight: float = Field(default=1.0, ge=0)
    top_k: Annotated[int, Role.LOCAL] = Field(default=3, ge=1, le=100)

    def find_unmet_requirements(self) -> dict[str, str]:
        return {} if self.model else {"interval_s": "a gaze.model"}
