"""The extraction plan: what every model of a command needs, and which model scores each recording."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kndar.config import Settings
from kndar.core.types import VideoId
from kndar.datasets.dataset import Dataset
from kndar.features.selection import FeatureRequest
from kndar.pipeline.diagnostics import Diagnostics, settings_log
from kndar.pipeline.planning.models import plan_fallbacks, plan_prior, resolve_prior_setting
from kndar.pipeline.planning.rejections import Rejection, find_rejection
from kndar.pipeline.planning.run_mode import RunMode
from kndar.pipeline.records import ExtractedFeatures, ExtractedRecording, ModelRole
from kndar.pipeline.skipped_inputs import SkipCode, SkippedInput
from kndar.scorers.model import Model, ModelPlan


@dataclass(frozen=True)
class Assignment:
    """The recordings that one model scores."""

    plan: ModelPlan
    recordings: Sequence[ExtractedRecording]
    role: ModelRole = ModelRole.PRIMARY
    fallback_reasons: Mapping[VideoId, SkippedInput] = field(default_factory=dict)


@dataclass(frozen=True)
class ExtractionPlan:
    """All the models of one command. Its methods are pure functions of the features extracted so far."""

    request: FeatureRequest
    """The features of the primary model."""
    models: Mapping[ModelRole, ModelPlan]
    """The model in each role that is used. A training plan has no primary model yet."""
    fallback_dataset: Dataset | None = None
    """The recordings with all of their files, if those that the primary model rejects go to a fallback."""

    def list_required_requests(self) -> dict[ModelRole, FeatureRequest]:
        """Return the features that are needed whatever the files turn out to contain."""
        requests = {ModelRole.PRIMARY: self.request}
        if ModelRole.PRIOR in self.models:
            requests[ModelRole.PRIOR] = self.models[ModelRole.PRIOR].request
        return requests

    def list_fallback_requests(self, features: ExtractedFeatures) -> dict[ModelRole, FeatureRequest]:
        """Return the fallbacks' features, of only the recordings that the primary model rejects."""
        requests = {}
        for role, rejections in self._group_rejections(features).items():
            if role in self.models:
                dataset, settings = self.models[role].request
                recordings = (
                    recording for recording in dataset.recordings if recording.video_id in rejections
                )
                requests[role] = FeatureRequest(dataset.select_recordings(recordings), settings)
        return requests

    def get_recordings(
        self, features: ExtractedFeatures, role: ModelRole = ModelRole.PRIMARY
    ) -> list[ExtractedRecording]:
        """Return the requested recordings, in order, with the features of the primary model or prior."""
        return [features[role][recording.video_id] for recording in self.request.dataset.recordings]

    def assign_models(self, features: ExtractedFeatures) -> list[Assignment]:
        """Assign each recording to the primary model or to a fallback. A training plan assigns none."""
        if ModelRole.PRIMARY not in self.models:
            return []
        fallbacks = self._assign_fallbacks(features)
        reassigned_ids = {video_id for fallback in fallbacks for video_id in fallback.fallback_reasons}
        recordings = [
            extracted
            for extracted in self.get_recordings(features)
            if extracted.video_id not in reassigned_ids
        ]
        return [Assignment(self.models[ModelRole.PRIMARY], recordings), *fallbacks]

    def assign_prior(self, features: ExtractedFeatures) -> list[Assignment]:
        """Assign every recording to the prior, if there is one."""
        role = ModelRole.PRIOR
        if role not in self.models:
            return []
        return [Assignment(self.models[role], self.get_recordings(features, role), role)]

    def collect_diagnostics(self, features: ExtractedFeatures) -> Diagnostics:
        """Return the primary model's recordings, and an error for each that no model can read.

        The errors of other roles are omitted. They are duplicates, or are of recordings not requested.
        """
        code = SkipCode.RECORDING_UNSUPPORTED
        errors = []
        for video_id, reason in self.models[ModelRole.PRIMARY].unsupported_recordings.items():
            recording = features[ModelRole.PRIMARY][video_id].recording
            errors.append(SkippedInput.from_recording(recording, code, f"recording {video_id}: {reason}"))
        for role, rejections in self._group_rejections(features).items():
            for rejection in rejections.values():
                if rejection.has_unknown_stream and role not in self.models:
                    errors.append(SkippedInput.from_recording(rejection.recording, code, rejection.reason))
        return Diagnostics(self.get_recordings(features), errors)

    def _assign_fallbacks(self, features: ExtractedFeatures) -> list[Assignment]:
        """Assign each rejected recording to its fallback, if that has observed the driver in it."""
        assignments = []
        for role, rejections in self._group_rejections(features).items():
            recordings = []
            reasons = {}
            for video_id, rejection in rejections.items():
                extracted = features.get(role, {}).get(video_id)
                if extracted and extracted.summary.observed:
                    recordings.append(extracted)
                    reasons[video_id] = SkippedInput.from_recording(
                        rejection.recording,
                        SkipCode.FALLBACK_USED,
                        f"{rejection.reason}; the zero-shot model (starter) is used instead",
                    )
            if recordings:
                assignments.append(Assignment(self.models[role], recordings, role, reasons))
        return assignments

    def _group_rejections(self, features: ExtractedFeatures) -> dict[ModelRole, dict[VideoId, Rejection]]:
        """Return the recordings that the primary model rejects, by the role of their fallback."""
        if self.fallback_dataset is None:
            return {}
        card = self.models[ModelRole.PRIMARY].card
        groups: dict[ModelRole, dict[VideoId, Rejection]] = {}
        for recording in self.fallback_dataset.recordings:
            rejection = find_rejection(card, recording, features[ModelRole.PRIMARY][recording.video_id])
            if rejection:
                groups.setdefault(rejection.fallback_role, {})[recording.video_id] = rejection
        return groups


def plan_extraction(dataset: Dataset, model: Model, settings: Settings, mode: RunMode) -> ExtractionPlan:
    """Return the plan to predict `dataset` with `model`, its prior and its fallbacks."""
    primary = model.plan_prediction(dataset, settings, strict=mode.is_interactive)
    if mode is RunMode.PREDICT:
        for key in sorted(primary.ignored_settings):
            settings_log.warning("%s has no effect on the %s", key, primary.card.id)
    models = {ModelRole.PRIMARY: primary} | plan_prior(primary.request, primary.card.classes)
    # Only a model with a training distribution can reject a camera, and the gate measures that model alone.
    if not primary.card.streams or mode is RunMode.GATE:
        return ExtractionPlan(primary.request, models)
    models |= plan_fallbacks(primary, dataset, settings)
    return ExtractionPlan(primary.request, models, fallback_dataset=dataset)


def plan_training(dataset: Dataset, settings: Settings) -> ExtractionPlan:
    """Return the plan to train on `dataset`. Its settings are those that the model records."""
    overrides: dict[str, object] = {"train.prior": resolve_prior_setting(dataset, settings)}
    if all(source.kind == "npz" for source in dataset.sources):
        overrides["features.groups"] = ["original"]
    request = FeatureRequest(dataset, settings.override_values(overrides))
    return ExtractionPlan(request, plan_prior(request, dataset.classes))
