"""Feature groups whose columns are image embeddings."""

from kndar.config import Settings
from kndar.features.base import FeatureGroup, Features, StreamData, get_feature_groups
from kndar.readers.base import KEYPOINTS
from kndar.readers.image import COLUMN, ImageReader
from kndar.readers.scene import SceneReader


class AppearanceGroup(FeatureGroup):
    """The embeddings of `image.model`. It is enabled if that is set and another group reads key points."""

    name = "appearance"
    inputs = (ImageReader.name,)
    stream_kind = "image"

    @classmethod
    def is_on(cls, settings: Settings, view: str) -> bool:
        uses_keypoints = any(
            KEYPOINTS in get_feature_groups()[name].inputs for name in settings.features.groups
        )
        return bool(settings.image.model) and uses_keypoints

    def features(self, data: StreamData) -> Features:
        visible_mask = data.skeleton.visible_mask
        embeddings = data.align_binary_column(ImageReader.name, COLUMN, visible_mask)
        return Features({COLUMN: embeddings}, visible_mask)


class ScenesGroup(FeatureGroup):
    """The embeddings of the vision-language model."""

    name = "scenes"
    inputs = (SceneReader.name,)
    stream_kind = "scene"
    with_prior = True

    def features(self, data: StreamData) -> Features:
        visible_mask = data.skeleton.visible_mask
        embeddings = {
            column_name: data.align_binary_column(SceneReader.name, column_name, visible_mask)
            for column_name in SceneReader.schema
        }
        return Features(embeddings, visible_mask)
