"""The cache keys that each setting invalidates."""

from types import SimpleNamespace

import pytest

from kndar.config import DEFAULT_SETTINGS, Role, Settings, load_settings
from kndar.datasets.classes import Classes
from kndar.datasets.dataset import Dataset, Recording, Source
from kndar.pipeline.extraction.feature_tables import FeatureTask
from kndar.pipeline.extraction.videos import build_reader_specs
from kndar.pipeline.records import SourceArtifacts
from kndar.pipeline.training.inputs import TrainingInputs, compute_model_id
from kndar.storage.cache_keys import CacheKeySpec

MODEL_KEYS = {"model", "run"}
FEATURE_KEYS = {"features", *MODEL_KEYS}
POSE_KEYS = {"blazepose", "image", "gaze", *FEATURE_KEYS}
ALL_KEYS = {"trajectories", *POSE_KEYS}
# For each setting: a new value, and the keys that are expected to change.
SETTING_CHANGES = {
    "dataset.classes": ("aicity2024", MODEL_KEYS),
    "dataset.views": ("dash", MODEL_KEYS),
    "dataset.npz_fps": (25, MODEL_KEYS),
    "video.sample_hz": (3, ALL_KEYS),
    "video.shard_s": (30, ALL_KEYS),
    "video.key_frames": (True, POSE_KEYS),
    "video.nvdec": (True, ALL_KEYS),
    "pose.regions.dash": ("0,0,0.5,1", ALL_KEYS),
    "pose.regions.rear": ("0,0,0.5,1", MODEL_KEYS),
    "pose.hold_still": (False, POSE_KEYS),
    "pose.skip_views": ("dash", ALL_KEYS),
    "image.model": ("{directory}/other", {"image", *FEATURE_KEYS}),
    "image.interval_s": (2, {"image", *FEATURE_KEYS}),
    "features.groups": ("original,trajectories", FEATURE_KEYS),
    "train.recipe": ("original", MODEL_KEYS),
    "train.trees": (9, MODEL_KEYS),
    "train.depth": (9, MODEL_KEYS),
    "train.folds": (9, MODEL_KEYS),
    "decoder.method": ("rules", MODEL_KEYS),
    "decoder.once_per_recording": (True, MODEL_KEYS),
    "decoder.gap_s": (9, MODEL_KEYS),
    "decoder.min_length_s": (9, MODEL_KEYS),
    "decoder.min_confidence": (0.9, {"run"}),
    "decoder.min_confidence_of.drinking": (0.9, {"run"}),
    "train.prior": ("starter", FEATURE_KEYS),
    "report.faces": (True, {"run"}),
    "gaze.model": ("{directory}/other/model.safetensors", {"gaze", *FEATURE_KEYS}),
    "gaze.regions.dash.road": ("0,0,0.5,1", {"gaze", *FEATURE_KEYS}),
    "gaze.interval_s": (2, {"gaze", *FEATURE_KEYS}),
    "plugins.options.size": (2, MODEL_KEYS),
    "pose.weights": ("elsewhere", set()),
    "pose.device": ("cpu", set()),
    "train.workers": (9, set()),
    "nightly.gate_share": (0.5, set()),
    "cluster.cpus": (9, set()),
    "identity.epochs": (9, set()),
}


def compute_keys(directory, *assignments):
    base = [f"image.model={directory}/one", f"gaze.model={directory}/one/model.safetensors"]
    base += ["gaze.regions.dash.road=0,0,1,1", "features.groups=posture,trajectories"]
    settings = load_settings([], [*base, *assignments])
    source = Source("dash", "video", "a.mp4", "1")
    recording = Recording(1, "ann", (source,))
    reader_specs = build_reader_specs(source, settings)
    artifacts = (SourceArtifacts(source, {}, CacheKeySpec.from_specs(reader_specs.values())),)
    features_key = FeatureTask(1, artifacts, settings).key_spec.key
    extracted = SimpleNamespace(video_id=1, features_key=features_key, recording=recording)
    dataset = Dataset("set", (recording,), Classes({}))
    inputs = TrainingInputs(
        dataset=dataset, settings=settings, recordings=[], prior_uris={}, prior_decoders={}
    )
    model_id = compute_model_id(inputs, [extracted], frozenset())
    reader_keys = {reader.name: spec.key for reader, spec in reader_specs.items()}
    return reader_keys | {
        "features": features_key,
        "model": model_id,
        "run": [model_id, settings.select_by_role(Role.RUN)],
    }


def find_changed_keys(before, after):
    return {name for name in before if before[name] != after.get(name)}


@pytest.fixture
def weights_directory(tmp_path):
    for name in ("one", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text("{}")
        (tmp_path / name / "model.safetensors").write_text(name)
    return tmp_path


@pytest.mark.parametrize("setting", SETTING_CHANGES)
def test_cache_keys_changed_setting_changes_only_dependent_keys(weights_directory, setting):
    value, expected = SETTING_CHANGES[setting]
    after = compute_keys(weights_directory, f"{setting}={value}".format(directory=weights_directory))
    assert find_changed_keys(compute_keys(weights_directory), after) == expected


def test_settings_not_tested_here_have_no_role_in_keys():
    tested = {".".join(setting.split(".")[:2]) for setting in SETTING_CHANGES}
    untested = (
        DEFAULT_SETTINGS.to_flat().keys()
        - tested
        - DEFAULT_SETTINGS.select_by_role(Role.LOCAL, Role.COMPANION).keys()
    )
    assert untested == {"pose.model"}  # another pose model is another reader, with its own key


def test_settings_flattened_round_trip_unchanged():
    assert Settings.from_flat(DEFAULT_SETTINGS.to_flat()) == DEFAULT_SETTINGS


def test_cache_keys_overwritten_weights_change(weights_directory):
    before = compute_keys(weights_directory)
    (weights_directory / "one/model.safetensors").write_text("retrained")
    assert find_changed_keys(before, compute_keys(weights_directory)) == {"image", "gaze", *FEATURE_KEYS}


def test_cache_keys_renamed_weights_keep_extracted_tables(weights_directory):
    (weights_directory / "other/model.safetensors").write_text("one")
    after = compute_keys(weights_directory, f"image.model={weights_directory}/other")
    assert find_changed_keys(compute_keys(weights_directory), after) == MODEL_KEYS
