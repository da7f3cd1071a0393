"""The base class and field types of a settings section. Installed packages use them to declare sections."""

from enum import Enum, auto
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from kndar.core.names import normalize_name
from kndar.core.types import Box


class Role(Enum):
    """The scope of a setting, which determines the cache keys that it is part of."""

    FIXED = auto()
    """Part of a model's key. Prediction with another value is an error."""
    MODEL = auto()
    """Part of a model's key. The model's value is the default for prediction."""
    RUN = auto()
    """Part of a published run's key."""
    COMPANION = auto()
    """Part of the keys of one companion's models and runs."""
    LOCAL = auto()
    """Part of no cache key."""


class Section(BaseModel):
    """An immutable group of settings, whose keys are named `section.key`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    role: ClassVar[Role] = Role.MODEL
    """The role of each key that is not annotated with one."""
    view_keys: ClassVar[tuple[str, ...]] = ()
    """The keys whose values are lists of view names, or mappings by view name."""
    optional_feature_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that enable feature groups in addition to those in `features.groups`."""

    def select_by_role(self, *roles: Role) -> dict[str, Any]:
        """Return the JSON values of the keys that have one of `roles`."""
        values = self.model_dump(mode="json")
        return {key: value for key, value in values.items() if self._get_role(key) in roles}

    def find_unmet_requirements(self) -> dict[str, str]:
        """Return, for each key that the section's other values leave unused, the setting that it requires."""
        return {}

    @classmethod
    def _get_role(cls, key: str) -> Role:
        for annotation in cls.model_fields[key].metadata:
            if isinstance(annotation, Role):
                return annotation
        return cls.role


def _parse_list(value: Any) -> Any:
    """Convert None, an integer or a comma-separated string to a list. Return other values unchanged."""
    if value is None:
        return []
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [value] if isinstance(value, int) else value


def _validate_region(box: Box) -> Box:
    left, top, right, bottom = box
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise ValueError("expected left, top, right, bottom as fractions of the frame size, from 0 to 1")
    return box


CommaSeparated = BeforeValidator(_parse_list)
CaseInsensitive = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Region = Annotated[Box, CommaSeparated, AfterValidator(_validate_region)]
NormalizedName = Annotated[str, AfterValidator(normalize_name), Field(min_length=1)]
