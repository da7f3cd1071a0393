"""The loading and validation of settings."""

import pytest

from kndar.companions.gaze.settings import GazeSettings
from kndar.config import PRESETS, Settings, load_settings
from kndar.core.errors import InputError


@pytest.fixture
def layered_settings(tmp_path):
    """Settings from a preset, then a file with a byte order mark and an empty section, then assignments."""
    path = tmp_path / "custom.yaml"
    path.write_text("\ufeffTrain:\n  depth: 5\n  trees: 10\nvideo:\npose.regions.Dash: [0.5, 0, 1, 1]\n")
    return load_settings(["original", str(path)], ["train.trees=20,40", "pose.regions.rear=0,0,0.5,1"])


def test_load_settings_with_several_sources_prefers_later_values(layered_settings):
    assert layered_settings.train.recipe == "original"
    assert layered_settings.train.depth == (5,)
    assert layered_settings.train.trees == (20, 40)


def test_load_settings_with_several_sources_merges_mappings(layered_settings):
    assert layered_settings.pose.regions == {"dash": (0.5, 0, 1, 1), "rear": (0, 0, 0.5, 1)}


def test_from_flat_with_flattened_settings_round_trips(layered_settings):
    assert Settings.from_flat(layered_settings.to_flat()) == layered_settings


def test_once_per_recording_is_enabled_only_by_challenge_presets():
    enabling_presets = {name for name in PRESETS if load_settings([name]).decoder.once_per_recording}
    assert enabling_presets == {"aicity2022", "aicity2024"}
    assert not Settings().decoder.once_per_recording


@pytest.mark.parametrize(
    ("assignment", "expected_message"),
    [
        ("video.sampel_hz=3", "did you mean video.sample_hz"),
        ("video.sample_hz=fast", "video.sample_hz cannot be 'fast'"),
        ("video.sample_hz=.nan", "video.sample_hz cannot be"),
        ("pose.regions.dash=0,0,640,480", "fractions of the frame size"),
        ("train.trees=0", "train.trees cannot be"),
        ("video", "expected key=value"),
        ("video=3", "unknown setting video"),
        ("train.trees=[1", "not valid YAML"),
    ],
)
def test_load_settings_with_invalid_assignment_raises_input_error(assignment, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_settings([], [assignment])


def test_load_settings_with_unknown_preset_lists_presets():
    with pytest.raises(InputError, match="aicity2024"):
        load_settings(["aicity2042"])


def test_get_section_with_companion_type_returns_loaded_values():
    settings = load_settings(["goo"], ["gaze.top_k=5"])
    gaze_settings = settings.get_section(GazeSettings)
    assert gaze_settings.epochs == 40
    assert gaze_settings.top_k == 5


def test_load_settings_with_misspelt_companion_key_suggests_nearest_key():
    with pytest.raises(InputError, match=r"unknown setting identity\.epoch; did you mean identity\.epochs"):
        load_settings([], ["identity.epoch=3"])


def test_disable_optional_features_resets_only_the_keys_that_enable_them():
    assignments = ["image.model=a", "gaze.model=b", "gaze.regions.dash.road=0,0,1,1", "gaze.epochs=3"]
    settings = load_settings([], assignments).disable_optional_features()
    assert settings.to_flat() == load_settings([], ["gaze.epochs=3"]).to_flat()


def test_find_unused_settings_without_a_gaze_model_names_the_interval():
    warnings = load_settings([], ["gaze.interval_s=2"]).find_unused_settings()
    assert warnings == ["gaze.interval_s has no effect without a gaze.model"]


def test_get_view_keys_includes_companion_keys():
    assert set(Settings().get_view_keys()) == {"pose.regions", "pose.skip_views", "gaze.regions"}
