"""The names that a third-party reader, feature group or scorer needs. See docs/architecture.md."""

from kndar.config import Settings
from kndar.core.grid import resample
from kndar.features.base import FeatureGroup, Features, StreamData
from kndar.features.columns import values_of
from kndar.plugins import Resources
from kndar.pose.joints import JOINTS
from kndar.pose.keypoints import KeypointRow, create_keypoint_table
from kndar.readers.base import KEYPOINTS, Reader
from kndar.readers.pose import BlazePose
from kndar.readers.video_analysis import Shard
from kndar.scorers.base import Fitted, Scorer
from kndar.video.frame import Crop, Frame

__all__ = [
    "JOINTS",
    "KEYPOINTS",
    "BlazePose",
    "Crop",
    "FeatureGroup",
    "Features",
    "Fitted",
    "Frame",
    "KeypointRow",
    "Reader",
    "Resources",
    "Scorer",
    "Settings",
    "Shard",
    "StreamData",
    "create_keypoint_table",
    "resample",
    "values_of",
]
