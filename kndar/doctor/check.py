"""The result of one health check, and the conversion of an exception into a failed check."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    """The result of one health check. Its field names are documented JSON fields."""

    name: str
    ok: bool
    found: str
    """What was observed, or the error message."""
    fix: str | None = None
    """What the user should do, if the check failed."""


def run_check(name: str, fix: str, probe: Callable[[], str]) -> Check:
    """Return a passed check with the text that `probe` returns, or a failed one with its error and `fix`."""
    try:
        return Check(name, ok=True, found=probe())
    except Exception as error:  # drivers and libraries may raise any type
        first_line, _, _ = str(error).strip().partition("\n")
        return Check(name, ok=False, found=first_line or type(error).__name__, fix=fix)
