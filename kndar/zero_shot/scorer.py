"""The zero-shot scorer of one track in one view."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from scipy.special import log_expit, softmax

from kndar.core.arrays import Bools, Floats
from kndar.features.columns import Column
from kndar.pose.joints import SIDES
from kndar.scorers.base import Scorer
from kndar.scorers.model import BUILTIN_MODEL_ID, DriverBaseline, PromptEmbeddings
from kndar.zero_shot import face_rules, hand_scores
from kndar.zero_shot.actions import (
    EYES_CLOSED,
    LOOKING_AWAY,
    NEGATIVE_ACTIONS,
    SIDED_ACTIONS,
    YAWNING,
    ClassQuery,
)
from kndar.zero_shot.view_features import ViewFeatures

# Log odds are clipped to this range, so that one outlying step cannot split an event.
MIN_LOG_ODDS = -4
MAX_LOG_ODDS = 3
# A reason for unobserved time is reported if it applies for longer than this.
MIN_REPORTED_S = 0.5


@dataclass(frozen=True, kw_only=True)
class ZeroShotScorer(Scorer):
    """Scores one view with prompt embeddings and face rules, relative to the driver's baseline."""

    name = BUILTIN_MODEL_ID
    supports_sides = True
    in_words = "the starter"

    view: str
    queries: tuple[ClassQuery, ...]
    """The query of each of `class_ids`."""
    prompt_embeddings: PromptEmbeddings = field(repr=False)
    baseline: DriverBaseline = field(repr=False)
    scores_eyes: bool
    """False if the sample rate is too low to tell closed eyes from a blink."""
    reports_sides: bool

    def find_missing_columns(self, names: Collection[str]) -> list[Column]:
        return []  # a missing column makes its classes unobserved

    def probabilities(self, table: pa.Table) -> Floats:
        features = self._get_features(table)
        queries = (*self.queries, *self._list_negative_queries())
        background = np.zeros(len(table))
        logits = np.column_stack([background, *(self._score_query(features, query) for query in queries)])
        actions = logits[:, 1:]
        # Shifting, unlike clipping, keeps the differences between the classes of one step.
        excess = (actions.max(axis=1, keepdims=True) - MAX_LOG_ODDS).clip(min=0)
        logits[:, 1:] = (actions - excess).clip(min=MIN_LOG_ODDS)
        # The negative classes count as background.
        requested = softmax(logits, axis=1)[:, 1 : len(self.queries) + 1]
        return np.column_stack([1 - requested.sum(axis=1), requested]).astype(np.float32)

    def score_sides(self, table: pa.Table, class_id: int) -> dict[str, Floats]:
        action = self.queries[self.class_ids.index(class_id)].action
        if not self.reports_sides or action not in SIDED_ACTIONS:
            return {}
        if action == LOOKING_AWAY:
            return face_rules.score_head_directions(self._get_features(table))
        return hand_scores.score_hand_sides(self._get_features(table))

    def list_unobserved_reasons(self, table: pa.Table) -> list[str]:
        actions = {query.action for query in self.queries}
        if EYES_CLOSED in actions and not self.scores_eyes:
            return ["too few frames are read, as under `fast`"]
        features = self._get_features(table)
        masks: dict[str, Bools] = {}
        if YAWNING in actions or EYES_CLOSED in actions:
            has_body = ~np.isnan(features["shoulders_x"])
            masks["the face is hidden or turned away"] = has_body & np.isnan(features["yaw_deg"])
        if EYES_CLOSED in actions:
            masks |= face_rules.find_unobservable_eyes(features)
        return [reason for reason, mask in masks.items() if mask.sum() > MIN_REPORTED_S * self.sample_hz]

    def _get_features(self, table: pa.Table) -> ViewFeatures:
        return ViewFeatures(
            table=table,
            view=self.view,
            sample_hz=self.sample_hz,
            prompt_embeddings=self.prompt_embeddings,
            baseline=self.baseline,
        )

    def _list_negative_queries(self) -> list[ClassQuery]:
        """Return the actions and sides that are not requested, and could be confused with one that is."""
        if not any(query.action.phrases for query in self.queries):
            return []
        actions = dict.fromkeys(query.action for query in self.queries)
        negatives = [ClassQuery(action, None) for action in NEGATIVE_ACTIONS if action not in actions]
        for action in actions:
            if ClassQuery(action, None) not in self.queries:
                sided = (ClassQuery(action, side) for side in SIDES)
                negatives += [query for query in sided if query not in self.queries]
        return negatives

    def _score_query(self, features: ViewFeatures, query: ClassQuery) -> Floats:
        action, side = query
        if action == YAWNING:
            return face_rules.score_yawning(features)
        if action == EYES_CLOSED:
            if not self.scores_eyes:
                return np.full(len(features.table), np.nan)
            return face_rules.score_eyes_closed(features)
        if action == LOOKING_AWAY:
            directions = face_rules.score_head_directions(features)
            return directions[side] if side else np.stack(list(directions.values())).max(axis=0)
        log_odds = hand_scores.score_action(features, action)
        if side:
            side_log_odds = hand_scores.score_hand_sides(features).get(side, -np.inf)
            log_odds = log_odds + log_expit(side_log_odds)
        return log_odds
