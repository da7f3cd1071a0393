"""Rules for the mouth, the eyes and the head. Each gives log odds at each step, or NaN if unobserved."""

import numpy as np
from scipy.ndimage import minimum_filter1d, uniform_filter1d

from kndar.core.arrays import Bools, Floats, nanmean
from kndar.pose.joints import SIDES
from kndar.readers.scene import FACE
from kndar.zero_shot.prompts import GLASSES, INFRARED, SUNGLASSES, compute_pair_direction
from kndar.zero_shot.view_features import ViewFeatures

# Each rule is linear in its measure: 0 at the threshold, with the given slope in log odds.
# `mouth_gape` is the gap between the lips over their width.
YAWN_GAPE = 0.26
YAWN_SLOPE = 40
# `mouth_stretch` is the width of the lips over that of the face. A smile opens the mouth and narrows the
# eyes, but unlike a yawn it raises this measure: above `SMILE_STRETCH`, and above a multiple of the baseline.
SMILE_STRETCH = 0.43
SMILE_SLOPE = 150
SMILE_BASELINE_FACTOR = 1.08
# Eye openness is a fraction of the driver's baseline.
CLOSED_OPENNESS = 0.81
CLOSED_SLOPE = 30
BLINK_OPENNESS = 0.83
BLINK_WINDOW_S = 60
MIN_VISIBLE_FRACTION = 0.8
# If the baseline is below both limits (face mesh, iris network), narrow eyes cannot be told from closed ones.
MIN_EYE_BASELINES = {"eye_open": 0.2, "lid_gap": 0.27}
# The similarity above which the positive prompt of each pair applies.
PROMPT_THRESHOLDS = {GLASSES: 1.5, SUNGLASSES: 1.8, INFRARED: -3.8}
AWAY_DEG = 30
AWAY_DEG_PER_LOG_ODDS = 3
DOWN_DEG = 20
DOWN_DEG_PER_LOG_ODDS = 2
# Beyond this yaw, the far eye is occluded.
PROFILE_DEG = 42
# The head's rotation for each body size by which the nose moves sideways from the ears, or down.
YAW_DEG_PER_BODY_SIZE = 250
PITCH_DEG_PER_BODY_SIZE = 100


def score_yawning(features: ViewFeatures) -> Floats:
    """Return the log odds at each step of a wide-open mouth that is not a smile."""
    return np.minimum(YAWN_SLOPE * (features["mouth_gape"] - YAWN_GAPE), -_score_smiling(features))


def score_eyes_closed(features: ViewFeatures) -> Floats:
    """Return the log odds at each step of closed eyes without a smile; NaN if they are unobservable."""
    unobserved_mask = np.any(list(find_unobservable_eyes(features).values()), axis=0)
    log_odds = CLOSED_SLOPE * (CLOSED_OPENNESS - _compute_eye_openness(features))
    return np.where(unobserved_mask, np.nan, np.minimum(log_odds, -_score_smiling(features)))


def score_head_directions(features: ViewFeatures) -> dict[str, Floats]:
    """Return the log odds of looking left, right and down."""
    # The face mesh alone underestimates yaw, so it is averaged with the estimate from body pose.
    body_yaw_deg = YAW_DEG_PER_BODY_SIZE * features.compute_deviation("head_yaw")
    left_deg = nanmean([features.compute_deviation("yaw_deg"), body_yaw_deg])
    face_pitch_deg = features.compute_deviation("pitch_deg")
    body_pitch_deg = PITCH_DEG_PER_BODY_SIZE * features.compute_deviation("nose_y")
    down_deg = np.where(np.isnan(face_pitch_deg), body_pitch_deg, face_pitch_deg)
    return {
        "left": (left_deg - AWAY_DEG) / AWAY_DEG_PER_LOG_ODDS,
        "right": (-left_deg - AWAY_DEG) / AWAY_DEG_PER_LOG_ODDS,
        "down": (down_deg - DOWN_DEG) / DOWN_DEG_PER_LOG_ODDS,
    }


def find_unobservable_eyes(features: ViewFeatures) -> dict[str, Bools]:
    """Return a mask of steps for each reason that makes the eyes unobservable."""
    has_glasses = _match_prompt_pair(features, GLASSES)
    is_infrared = _match_prompt_pair(features, INFRARED)
    has_narrow_eyes = all(
        np.mean([features.get_baseline(f"{side}_{measure}") for side in SIDES]) < limit
        for measure, limit in MIN_EYE_BASELINES.items()
    )
    return {
        "sunglasses": has_glasses & _match_prompt_pair(features, SUNGLASSES) & ~is_infrared,
        "glasses in infrared": has_glasses & is_infrared,
        "eyelids that never blink, as behind glare": _find_steps_without_blinks(features),
        "a face in profile": np.abs(features["yaw_deg"]) > PROFILE_DEG,
        "eyes that are never seen wide open": np.full(len(features.table), has_narrow_eyes),
    }


def _score_smiling(features: ViewFeatures) -> Floats:
    threshold = max(SMILE_STRETCH, SMILE_BASELINE_FACTOR * features.get_baseline("mouth_stretch"))
    return SMILE_SLOPE * (features["mouth_stretch"] - threshold)


def _compute_eye_openness(features: ViewFeatures) -> Floats:
    """Return the openness of the wider eye, as the mean of both networks' estimates.

    The face mesh is more accurate in infrared, and the iris network behind glasses.
    """
    by_side = []
    for side in SIDES:
        measures = [f"{side}_{name}" for name in MIN_EYE_BASELINES]
        by_side.append([features[measure] / features.get_baseline(measure) for measure in measures])
    return np.mean(by_side, axis=1).max(axis=0)


def _match_prompt_pair(features: ViewFeatures, pair: tuple[str, str]) -> Bools:
    direction = compute_pair_direction(pair, features.prompt_embeddings)
    return features.compute_similarity(FACE, direction) > PROMPT_THRESHOLDS[pair]


def _find_steps_without_blinks(features: ViewFeatures) -> Bools:
    """Return a mask of the steps around which the eyes are visible for `BLINK_WINDOW_S` with no blink."""
    openness = _compute_eye_openness(features)
    window = round(BLINK_WINDOW_S * features.sample_hz)
    if len(openness) < window:
        return np.zeros(len(openness), bool)
    visible_fraction = uniform_filter1d((~np.isnan(openness)).astype(float), window, mode="reflect")
    min_openness = minimum_filter1d(np.nan_to_num(openness, nan=1), window)
    return (visible_fraction > MIN_VISIBLE_FRACTION) & (min_openness > BLINK_OPENNESS)
