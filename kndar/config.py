"""Settings: defaults, then presets and files, then `key=value` pairs. An unknown key is an error."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Annotated, Any, Literal

import yaml
from pydantic import Field, ValidationError, create_model

from kndar.core.errors import InputError
from kndar.core.settings_section import CaseInsensitive, CommaSeparated, NormalizedName, Region, Role, Section
from kndar.storage import filesystem

Device = Annotated[Literal["auto", "cpu", "cuda"], CaseInsensitive, Role.LOCAL]
PluginName = Annotated[str, CaseInsensitive]
Fraction = Annotated[float, Field(ge=0, le=1)]
TreeCount = Annotated[int, Field(ge=1, le=10_000)]
TreeDepth = Annotated[int, Field(ge=1, le=16)]


class DatasetSettings(Section):
    """The class list, the selected views and the frame rate of `.npz` files."""

    classes: Annotated[Literal["aicity2022", "aicity2024"] | None, CaseInsensitive] = None
    views: Annotated[tuple[NormalizedName, ...], CommaSeparated] = ()
    npz_fps: float = Field(default=30.0, gt=0)


class VideoSettings(Section):
    """Video decoding: the sample rate, the shard duration and the decoder."""

    sample_hz: Annotated[float, Role.FIXED] = Field(default=6.0, ge=0.5, le=60)
    shard_s: float = Field(default=60.0, ge=1, le=600)
    key_frames: Annotated[bool, Role.FIXED] = False
    nvdec: bool = False


class PoseSettings(Section):
    """Pose estimation: the model, its device, and the driver's region in each view."""

    view_keys = ("regions", "skip_views")
    model: PluginName = "blazepose"
    weights: Annotated[str | None, Role.LOCAL] = None
    device: Device = "auto"
    regions: dict[NormalizedName, Region] = Field(default_factory=dict)
    hold_still: bool = True
    skip_views: Annotated[tuple[NormalizedName, ...], CommaSeparated, Role.FIXED] = ()


class ImageSettings(Section):
    """The optional image embedding model, and the interval between its samples."""

    optional_feature_keys = ("model",)
    model: Annotated[str | None, Role.FIXED] = None
    interval_s: float = Field(default=1.0, gt=0)

    def find_unmet_requirements(self) -> dict[str, str]:
        return {} if self.model else {"interval_s": "an image.model"}


class FeatureSettings(Section):
    """The feature groups whose columns form the feature table."""

    groups: Annotated[tuple[PluginName, ...], CommaSeparated, Field(min_length=1), Role.FIXED] = (
        "posture",
        "statistics",
        "motion",
        "context",
        "face",
        "fisher",
    )


class TrainSettings(Section):
    """Training: the method, the hyperparameter grid, the prior and the workers."""

    recipe: Annotated[Literal["robust", "original"], CaseInsensitive] = "robust"
    trees: Annotated[tuple[TreeCount, ...], CommaSeparated, Field(min_length=1)] = (150,)
    depth: Annotated[tuple[TreeDepth, ...], CommaSeparated, Field(min_length=1)] = (3,)
    prior: Annotated[Literal["auto", "starter", "none"], CaseInsensitive] = "auto"
    folds: int = Field(default=3, ge=2, le=20)
    workers: Annotated[int | None, Role.LOCAL] = Field(default=None, ge=1)
    device: Device = "auto"


class DecoderSettings(Section):
    """The decoding of class probabilities into events, and the confidence thresholds."""

    method: Annotated[Literal["learned", "rules"], CaseInsensitive, Role.FIXED] = "learned"
    once_per_recording: bool = False
    gap_s: float = Field(default=5.0, ge=0)
    min_length_s: float = Field(default=3.0, ge=0)
    min_confidence: Annotated[Fraction, Role.RUN] = 0.0
    min_confidence_of: Annotated[dict[NormalizedName, Fraction], Role.RUN] = Field(default_factory=dict)

    def find_unmet_requirements(self) -> dict[str, str]:
        if self.method == "rules":
            return {}
        return {"gap_s": "decoder.method=rules", "min_length_s": "decoder.method=rules"}


class ReportSettings(Section):
    """The contents of the HTML report."""

    faces: Annotated[bool, Role.RUN] = False


class NightlySettings(Section):
    """The promotion thresholds, safety limits and lease duration of `nightly`."""

    role = Role.LOCAL
    gate_share: float = Field(default=0.2, gt=0, le=0.5)
    min_overlap: float = Field(default=0.35, ge=0, le=1)
    overlap_margin: float = Field(default=0.02, ge=0)
    false_events_margin: float = Field(default=2.0, ge=0)
    grace_hours: float = Field(default=20.0, ge=0)
    max_removed_share: float = Field(default=0.1, ge=0, le=1)
    max_failed_share: float = Field(default=0.05, ge=0, le=1)
    lease_s: float = Field(default=40.0, ge=1)


class PluginSettings(Section):
    """Free-form options that third-party plugins read."""

    options: Annotated[dict[str, Any], Role.FIXED] = Field(default_factory=dict)


class ClusterSettings(Section):
    """The address of a Ray cluster to join, or the CPU count of a private instance."""

    role = Role.LOCAL
    address: str | None = None
    cpus: int | None = Field(default=None, ge=1)


def _create_installed_sections_model() -> type[Section]:
    """Return a model with one field for each `Section` subclass in the `kndar.settings` entry point group."""
    fields: dict[str, Any] = {}
    for entry_point in entry_points(group="kndar.settings"):
        section_type = entry_point.load()
        fields[entry_point.name] = (section_type, section_type())
    return create_model("InstalledSections", __base__=Section, **fields)


# With a dynamic base class, a type checker would accept any attribute of `Settings`.
if TYPE_CHECKING:
    InstalledSections = Section
else:
    InstalledSections = _create_installed_sections_model()


class Settings(InstalledSections):
    """The built-in sections, and those that installed packages declare."""

    dataset: DatasetSettings = DatasetSettings()
    video: VideoSettings = VideoSettings()
    pose: PoseSettings = PoseSettings()
    image: ImageSettings = ImageSettings()
    features: FeatureSettings = FeatureSettings()
    train: TrainSettings = TrainSettings()
    decoder: DecoderSettings = DecoderSettings()
    report: ReportSettings = ReportSettings()
    nightly: NightlySettings = NightlySettings()
    plugins: PluginSettings = PluginSettings()
    cluster: ClusterSettings = ClusterSettings()

    def select_by_role(self, *roles: Role) -> dict[str, Any]:
        """Return the JSON values of the settings that have one of `roles`, by dotted key."""
        values = {}
        for section_name, section in self:
            for field_name, value in section.select_by_role(*roles).items():
                values[f"{section_name}.{field_name}"] = value
        return values

    def get_value(self, key: str) -> Any:
        """Return the value of a dotted key, such as `pose.regions.dash`, or None if it is not set."""
        section_name, field_name, *mapping_keys = key.split(".")
        section = getattr(self, section_name)
        value = getattr(section, field_name)
        return value.get(mapping_keys[0]) if mapping_keys else value

    def get_section[T: Section](self, section_type: type[T]) -> T:
        """Return the section of type `section_type`, which an installed package declares."""
        for _, section in self:
            if isinstance(section, section_type):
                return section
        raise LookupError(f"{section_type.__name__} is not in the entry point group kndar.settings")

    def get_view_keys(self) -> list[str]:
        """Return the dotted keys whose values name views."""
        return [f"{name}.{key}" for name, section in self for key in section.view_keys]

    def disable_optional_features(self) -> Settings:
        """Return a copy that enables no feature group other than those in `features.groups`."""
        keys = [f"{name}.{key}" for name, section in self for key in section.optional_feature_keys]
        return self.override_values({key: DEFAULT_SETTINGS.get_value(key) for key in keys})

    def find_unused_settings(self) -> list[str]:
        """Return a warning for each key that differs from its default, and that no selected method reads."""
        warnings = []
        for name, section in self:
            for field_name, requirement in section.find_unmet_requirements().items():
                key = f"{name}.{field_name}"
                if self.get_value(key) != DEFAULT_SETTINGS.get_value(key):
                    warnings.append(f"{key} has no effect without {requirement}")
        return warnings

    def to_flat(self, exclude_unset: bool = False) -> dict[str, Any]:
        """Return the JSON values by dotted key: all of them, or only those that were set explicitly."""
        values = {}
        for section_name, fields in self.model_dump(mode="json", exclude_unset=exclude_unset).items():
            for field_name, value in fields.items():
                values[f"{section_name}.{field_name}"] = value
        return values

    def override_values(self, values: Mapping[str, Any]) -> Settings:
        """Return a copy in which `values`, by dotted key, override the current values."""
        return self.from_flat({**self.to_flat(), **values})

    @classmethod
    def from_flat(cls, values: Mapping[str, Any]) -> Settings:
        """Validate `values`, which have dotted keys. The settings that they omit take their defaults."""
        document: dict[str, Any] = {}
        for key, value in values.items():
            *parent_keys, leaf_key = key.split(".")
            node = document
            for parent_key in parent_keys:
                node[parent_key] = dict(node.get(parent_key) or {})  # a copy, so `values` is not modified
                node = node[parent_key]
            node[leaf_key] = value
        return cls.model_validate(document)


DEFAULT_SETTINGS = Settings()
PRESETS = {file.name.removesuffix(".yaml"): file for file in (resources.files("kndar") / "presets").iterdir()}


def load_settings(configs: Iterable[str] = (), assignments: Iterable[str] = ()) -> Settings:
    """Load `configs` (preset names or YAML files), then `assignments` (`key=value`).

    Later values override earlier ones. An unknown key or an invalid value raises `InputError`.
    """
    sources = [(config, _read_config(config)) for config in configs]
    sources += [("--set", _parse_assignment(assignment)) for assignment in assignments]
    values: dict[str, Any] = {}
    for source, document in sources:
        provided_values = dict(_flatten_document(document))
        _validate_values(source, provided_values)
        values |= provided_values
    return Settings.from_flat(values)


def _read_config(config: str) -> Any:
    if config.lower() in PRESETS:
        return yaml.safe_load(PRESETS[config.lower()].read_text())
    uri = filesystem.resolve_uri(config)
    if not filesystem.get_file_info(uri):
        raise InputError(f"--config {config}: neither a file nor a preset ({', '.join(sorted(PRESETS))})")
    document = _parse_yaml(config, filesystem.read_text(uri)) or {}
    if not isinstance(document, dict):
        raise InputError(f"{config}: expected YAML with lines such as `video: {{sample_hz: 6}}`")
    return document


def _parse_assignment(assignment: str) -> dict[str, Any]:
    key, separator, value = assignment.partition("=")
    if not separator:
        raise InputError(f"--set {assignment}: expected key=value, such as video.sample_hz=6")
    return {key: _parse_yaml(f"--set {key}", value)}


def _parse_yaml(source: str, text: str) -> Any:
    try:
        return yaml.safe_load(text.replace("\N{NO-BREAK SPACE}", " "))
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{source}, line {line_number}: not valid YAML ({error.problem})") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source}: not valid YAML ({error})") from error


def _flatten_document(document: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        name = prefix + str(key).strip().lower()
        if isinstance(value, dict):
            yield from _flatten_document(value, f"{name}.")
        elif value is not None or name not in Settings.model_fields:  # an empty section sets nothing
            yield name, value


def _validate_values(source: str, provided_values: dict[str, Any]) -> None:
    defaults = DEFAULT_SETTINGS.to_flat()
    # The entries of a mapping, such as `pose.regions.dash`, have names that the user chooses.
    mapping_prefixes = tuple(f"{key}." for key, default in defaults.items() if isinstance(default, dict))
    for key, value in provided_values.items():
        if key not in defaults and not key.startswith(mapping_prefixes):
            suggestions = difflib.get_close_matches(key, defaults, n=1)
            hint = f"did you mean {suggestions[0]}?" if suggestions else "see docs/settings.md"
            raise InputError(f"{source}: unknown setting {key}; {hint}")
        try:
            Settings.from_flat({key: value})
        except ValidationError as error:
            cause = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise InputError(f"{source}: {key} cannot be {value!r}: {cause}") from error
