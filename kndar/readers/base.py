"""The base class of frame readers, and the lookup of installed readers."""

from collections.abc import Collection, Iterable
from typing import Any, ClassVar

import pyarrow as pa

from kndar.config import Settings
from kndar.core.arrays import Floats
from kndar.core.errors import InputError
from kndar.plugins import Plugin, load_plugins
from kndar.readers.video_analysis import Shard, VideoAnalysis
from kndar.video.frame import Frame
from kndar.video.sampling import Schedule

KEYPOINTS = "keypoints"


class Reader(Plugin):
    """Computes a table from one shard's frames.

    If `inputs` has `KEYPOINTS`, it receives the frames that the pose reader sampled, with their joints.
    Otherwise it receives the frames of its `schedule`.
    """

    family = "reader"
    directory: ClassVar[str] = "readings"
    """The store directory that holds its tables."""
    schema: ClassVar[dict[str, pa.DataType]] = {}
    """The types of its columns, other than `t_s`."""

    def __init__(self, shard: Shard, settings: Settings, device: str) -> None:
        self.shard = shard
        self.sample_hz = settings.video.sample_hz
        self.rows: list[dict[str, Any]] = []

    @classmethod
    def get_table_name(cls) -> str:
        """Return the table name that feature groups list in their `inputs`."""
        return cls.name

    @classmethod
    def check(cls, settings: Settings) -> None:
        """Raise any error that would affect every video. It is called before any video is opened."""

    def schedule(self) -> Schedule | None:
        """Return the frames to decode, or None for none. It is called only if `inputs` is empty."""
        return Schedule(self.shard.start_s, self.shard.end_s, self.sample_hz)

    def read(self, frame: Frame, joints: Floats) -> None:
        """Process `frame`, and append any result to `rows`. `joints` is all NaN if `inputs` is empty."""
        raise NotImplementedError

    def table(self) -> pa.Table:
        """Return the shard's table. It is called after the last frame."""
        return pa.Table.from_pylist(self.rows, pa.schema({"t_s": pa.float64(), **self.schema}))

    @classmethod
    def join(cls, shards: Iterable[pa.Table], analysis: VideoAnalysis) -> tuple[pa.Table, dict[str, Any]]:
        """Return the whole video's table, from those of its `shards`, and entries for its metadata."""
        return pa.concat_tables(shards), {}


def load_readers() -> dict[str, type[Reader]]:
    """Return the built-in and third-party readers by name."""
    return load_plugins(
        "kndar.readers",
        "kndar.readers.pose:BlazePose",
        "kndar.readers.iris:IrisReader",
        "kndar.readers.image:ImageReader",
        "kndar.readers.scene:SceneReader",
        "kndar.readers.trajectories:TrajectoryReader",
    )


def select_readers_for_tables(table_names: Collection[str], settings: Settings) -> list[type[Reader]]:
    """Return the readers that provide `table_names`, preceded by the pose reader if any needs key points."""
    readers = load_readers()
    pose_readers = {name: reader for name, reader in readers.items() if reader.get_table_name() == KEYPOINTS}
    if settings.pose.model not in pose_readers:
        raise InputError(
            f"pose.model cannot be {settings.pose.model!r}: choose from {', '.join(pose_readers)}"
        )
    selected = [
        reader for name, reader in readers.items() if name not in pose_readers and name in table_names
    ]
    needs_pose = KEYPOINTS in table_names or any(reader.inputs for reader in selected)
    return [pose_readers[settings.pose.model], *selected] if needs_pose else selected
