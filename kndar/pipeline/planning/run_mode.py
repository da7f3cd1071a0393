"""The reasons for which a run is made."""

from enum import Enum, auto


class RunMode(Enum):
    PREDICT = auto()
    """A prediction that a user has asked for."""
    PREVIEW = auto()
    """A prediction of one recording, in order to render it."""
    NIGHTLY = auto()
    """The new recordings of one night."""
    NIGHTLY_REPAIR = auto()
    """Recordings that an earlier night published, whose results are missing from the store."""
    GATE = auto()
    """An evaluation on the holdout set, which decides whether a model is promoted."""

    @property
    def directory(self) -> str:
        """The directory of the store that has the runs of this mode."""
        match self:
            case RunMode.PREDICT | RunMode.NIGHTLY:
                return "runs"
            case RunMode.PREVIEW | RunMode.NIGHTLY_REPAIR:
                return "previews"
            case RunMode.GATE:
                return "gates"

    @property
    def is_interactive(self) -> bool:
        """Whether a user is present, so that a conflict with the model is an error and not a warning."""
        return self in (RunMode.PREDICT, RunMode.PREVIEW)
