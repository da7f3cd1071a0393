"""The `gestures` settings section, which `kndar.config` loads through the `kndar.settings` entry point."""

from typing import Annotated

from pydantic import Field

from kndar.core.settings_section import Role, Section


class GestureSettings(Section):
    """The `gestures.*` settings, which docs/gestures.md describes."""

    strictness: Annotated[float, Role.COMPANION] = Field(default=1.0, ge=0, le=3)
