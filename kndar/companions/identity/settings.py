"""The `identity` settings section, which `kndar.config` loads through the `kndar.settings` entry point."""

from typing import Annotated, Literal

from pydantic import Field

from kndar.core.settings_section import CaseInsensitive, Role, Section


class IdentitySettings(Section):
    """The `identity.*` settings, which docs/identity.md describes."""

    role = Role.COMPANION
    unit: Annotated[Literal["auto", "steps", "windows"], CaseInsensitive] = "auto"
    window_s: float = Field(default=2.0, ge=0.5, le=9)
    epochs: int = Field(default=40, ge=1, le=1000)
    stranger_rate: Annotated[float, Role.LOCAL] = Field(default=0.05, gt=0, lt=1)
    prototype_weight: float = Field(default=1.0, ge=0)
