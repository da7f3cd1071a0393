"""The resources that every stage of one command shares."""

from dataclasses import dataclass
from datetime import datetime

from kndar.config import Settings
from kndar.execution.cluster import Cluster
from kndar.storage.layout import Store


@dataclass(frozen=True)
class Context:
    """Stages only read it. Their results and errors are return values."""

    store: Store
    cluster: Cluster
    settings: Settings
    """The user's settings. A model may override some, so stages take theirs from the plan."""
    started_at: datetime
