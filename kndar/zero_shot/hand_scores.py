"""Log odds for the hands track: the similarity of images to prompts, plus cues from pose."""

import numpy as np

from kndar.core.arrays import Floats
from kndar.pose.joints import SIDES, VISIBILITY_THRESHOLD
from kndar.readers.scene import BODY
from kndar.zero_shot.actions import CONTROLS, DRINKING, OBJECT_ACTIONS, PASSENGER, REACHING, Action
from kndar.zero_shot.face_rules import YAW_DEG_PER_BODY_SIZE
from kndar.zero_shot.prompts import compute_action_direction
from kndar.zero_shot.view_features import ViewFeatures

# The similarity above the baseline at which log odds are 0: about four standard deviations of normal driving.
SIMILARITY_THRESHOLD = 2.4
SIMILARITY_SLOPE = 1.5
# An empty hand near the camera is easily confused with a cup.
DRINKING_THRESHOLD = 3.3
# Normal driving is never more similar to holding an object. The cap lets a call that fills a trip be found.
MAX_BASELINE_SIMILARITY = 2.0
# Distances, in body sizes.
OFF_WHEEL_DISTANCE = 0.5
CLEAR_OF_FACE_DISTANCE = 1.3
REACH_DISTANCE = 2.0
TRUNK_TURN_DISTANCE = 0.3
# Each pose cue is a fraction from 0 to 1, times a weight, minus an offset.
OBJECT_CUE_WEIGHT = 1.5
OBJECT_CUE_OFFSET = 0.7
REACH_CUE_WEIGHT = 4.5
REACH_CUE_OFFSET = 1.5
CONTROLS_CUE_WEIGHT = 2.5
TALKING_DEG = 18
TALKING_DEG_PER_LOG_ODDS = 6
SIDE_SLOPE = 8


def score_action(features: ViewFeatures, action: Action) -> Floats:
    """Return the log odds of `action` at each step."""
    if action == PASSENGER:
        return _score_talking(features)
    direction = compute_action_direction(action, features.prompt_embeddings)
    baseline = np.dot(features.baseline.embedding, direction) if features.baseline.embedding else np.nan
    if action in OBJECT_ACTIONS:
        baseline = np.minimum(baseline, MAX_BASELINE_SIMILARITY)
    similarity = features.compute_similarity(BODY, direction) - baseline
    threshold = DRINKING_THRESHOLD if action == DRINKING else SIMILARITY_THRESHOLD
    return SIMILARITY_SLOPE * (similarity + np.nan_to_num(_compute_pose_cue(features, action)) - threshold)


def score_hand_sides(features: ViewFeatures) -> dict[str, Floats]:
    """Return the log odds that each hand is the active one: off the wheel, and nearer to the face."""
    left, right = (
        _compute_wrist_displacement(features, side) - features[f"{side}_hand_to_face"] for side in SIDES
    )
    log_odds = SIDE_SLOPE * np.nan_to_num(left - right)
    return {"left": log_odds, "right": -log_odds}


def _score_talking(features: ViewFeatures) -> Floats:
    """Score a turn of the head towards the passenger. The cap lets any other action take precedence."""
    face_yaw_deg = features.compute_deviation("yaw_deg")
    body_yaw_deg = YAW_DEG_PER_BODY_SIZE * features.compute_deviation("head_yaw")
    right_deg = -np.maximum(face_yaw_deg, body_yaw_deg)
    return np.nan_to_num((right_deg - TALKING_DEG) / TALKING_DEG_PER_LOG_ODDS, nan=-np.inf).clip(max=1)


def _compute_pose_cue(features: ViewFeatures, action: Action) -> Floats:
    """Return the term that pose adds to the similarity of `action`. Hands outside the frame add nothing."""
    displacements = np.array([_compute_wrist_displacement(features, side) for side in SIDES])
    if action in OBJECT_ACTIONS and any(_is_wrist_in_frame(features, side) for side in SIDES):
        off_wheel = (np.fmax(*displacements) / OFF_WHEEL_DISTANCE).clip(max=1)
        return OBJECT_CUE_WEIGHT * off_wheel - OBJECT_CUE_OFFSET
    if action == REACHING:  # the trunk turns, and a hand is far from both the wheel and the face
        is_clear_of_face = [features[f"{side}_hand_to_face"] > CLEAR_OF_FACE_DISTANCE for side in SIDES]
        arm_extension = np.fmax(*(displacements * is_clear_of_face)) / REACH_DISTANCE
        trunk_turn = np.abs(features.compute_deviation("shoulders_x")) / TRUNK_TURN_DISTANCE
        return REACH_CUE_WEIGHT * np.minimum(arm_extension, trunk_turn).clip(max=1) - REACH_CUE_OFFSET
    if action == CONTROLS:  # a hand leaves the wheel, away from the face
        from_face = [features.compute_deviation(f"{side}_hand_to_face") for side in SIDES]
        distance = np.fmax(*np.minimum(displacements, from_face))
        return CONTROLS_CUE_WEIGHT * (distance / OFF_WHEEL_DISTANCE).clip(0, 1)
    return np.zeros(len(features.table))


def _is_wrist_in_frame(features: ViewFeatures, side: str) -> bool:
    return features.get_baseline(f"{side}_wrist_seen") > VISIBILITY_THRESHOLD


def _compute_wrist_displacement(features: ViewFeatures, side: str) -> Floats:
    """Return a wrist's distance from its baseline position, or 0 if that position is outside the frame."""
    distance = np.hypot(
        features.compute_deviation(f"{side}_wrist_x"), features.compute_deviation(f"{side}_wrist_y")
    )
    if _is_wrist_in_frame(features, side):
        return distance
    return np.where(np.isnan(distance), distance, 0)
