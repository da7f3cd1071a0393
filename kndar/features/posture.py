"""Positions of the head, arms and hands, in body sizes, so that they compare across drivers and vehicles."""

import numpy as np

from kndar.core.arrays import Floats, compute_xy_norm, nanmean, nanmedian
from kndar.core.grid import Columns
from kndar.features.base import FeatureGroup, Features, StreamData
from kndar.features.skeleton import Skeleton, compute_straightness, normalize_vectors
from kndar.pose.joints import SIDES
from kndar.readers.base import KEYPOINTS


def _describe_xy(name: str, subject: str) -> dict[str, str]:
    return {f"{name}_x": f"sideways position of {subject}", f"{name}_y": f"height of {subject}"}


def _describe_arm(side: str) -> dict[str, str]:
    descriptions = {
        **_describe_xy("hand_in_frame", f"the {side} hand in the picture"),
        **_describe_xy("hand_from_nose", f"the {side} hand from the nose"),
        "wrist_depth": f"depth of the {side} wrist",
        "wrist_seen": f"visibility of the {side} wrist",
        "elbow_seen": f"visibility of the {side} elbow",
        "arm_straight": f"straightness of the {side} arm",
        "arm_raised": f"lift of the {side} arm",
        "wrist_to_hips": f"distance from the {side} wrist to the hips",
        "hand_to_wheel": f"distance of the {side} hand from where it usually rests",
    }
    for part in ("elbow", "wrist", "forearm", "fingers", "thumb"):
        descriptions |= _describe_xy(part, f"the {side} {part}")
    for part in ("face", "mouth", "ear"):
        descriptions[f"hand_to_{part}"] = f"distance from the {side} hand to the {part}"
    return {f"{side}_{name}": description for name, description in descriptions.items()}


def _describe_measures() -> dict[str, str]:
    descriptions = {
        **_describe_arm("left"),
        **_describe_arm("right"),
        **_describe_xy("nose_from_eyes", "the nose from the eyes"),
        **_describe_xy("between_hands", "one hand against the other"),
        "shoulders_depth": "depth of the shoulders",
        "mouth_open": "opening of the mouth",
        "mouth_wide": "width of the mouth",
        "either_hand_to_face": "distance from either hand to the face",
        "either_wrist_y": "height of either wrist",
        "either_hand_to_wheel": "distance of either hand from where it usually rests",
    }
    for part in ("neck", "shoulders", "hips", "knees", "nose", "head"):
        descriptions |= _describe_xy(part, f"the {part}")
    for parts in ("ears", "eyes", "hands"):
        descriptions[f"{parts}_apart"] = f"distance between the {parts}"
    return descriptions


class PostureGroup(FeatureGroup):
    """Joint positions, the distances from each hand to the face, and the pose of the head."""

    name = "posture"
    inputs = (KEYPOINTS,)
    measure_descriptions = _describe_measures()

    def features(self, data: StreamData) -> Features:
        return Features(get_posture_features(data), data.skeleton.visible_mask)


def get_posture_features(data: StreamData) -> Columns:
    """Return the posture features of `data.skeleton`, which are computed once for all groups."""
    return data.get_or_compute(_compute_stream_posture)


def _compute_stream_posture(data: StreamData) -> Columns:
    return compute_posture_features(data.skeleton)


def _split_xy(name: str, vectors: Floats) -> Columns:
    return {f"{name}_x": vectors[:, 0], f"{name}_y": vectors[:, 1]}


def compute_posture_features(skeleton: Skeleton) -> Columns:
    """Return the columns of `PostureGroup`. Only `<side>_hand_in_frame` depends on the framing."""
    columns = _compute_trunk_features(skeleton) | _compute_head_features(skeleton)
    for side in SIDES:
        columns |= _compute_arm_features(skeleton, side)
    # Most actions can be performed with either hand.
    for measure, combine in (("hand_to_face", np.fmin), ("wrist_y", np.fmin), ("hand_to_wheel", np.fmax)):
        columns[f"either_{measure}"] = combine(columns[f"left_{measure}"], columns[f"right_{measure}"])
    wrist_offset = (skeleton["left_wrist"] - skeleton["right_wrist"]) / skeleton.body_px
    return columns | _split_xy("between_hands", wrist_offset) | {"hands_apart": compute_xy_norm(wrist_offset)}


def _compute_trunk_features(skeleton: Skeleton) -> Columns:
    body_px = skeleton.body_px
    neck = skeleton.neck
    hips = skeleton.compute_midpoint("hip")
    shoulders = (skeleton["left_shoulder"] - skeleton["right_shoulder"]) / body_px
    return {
        **_split_xy("neck", (neck - nanmedian(neck)) / body_px),
        **_split_xy("shoulders", shoulders),
        "shoulders_depth": (skeleton.get_depth("left_shoulder") - skeleton.get_depth("right_shoulder"))
        / body_px,
        **_split_xy("hips", (hips - neck) / body_px),
        **_split_xy("knees", (skeleton.compute_midpoint("knee") - hips) / body_px),
    }


def _compute_head_features(skeleton: Skeleton) -> Columns:
    body_px = skeleton.body_px
    nose = skeleton["nose"]
    ears_x, _ = (skeleton["left_ear"] - skeleton["right_ear"]).T
    eyes_x, eyes_y = (skeleton["left_eye"] - skeleton["right_eye"]).T
    facing_x, facing_y = ((nose - skeleton.compute_midpoint("ear")) / body_px).T
    face_height_px = np.maximum(compute_xy_norm(skeleton["forehead"] - skeleton["chin"]), 1)
    return {
        **_split_xy("nose", (nose - skeleton.neck) / body_px),
        **_split_xy("head", (skeleton.head - nanmedian(skeleton.head)) / body_px),
        "head_yaw": facing_x,
        "head_pitch": facing_y,
        "head_roll": eyes_y / body_px,
        "head_turn": np.arctan2(skeleton.get_depth("left_ear") - skeleton.get_depth("right_ear"), ears_x),
        "ears_apart": ears_x / body_px,
        "eyes_apart": eyes_x / body_px,
        **_split_xy("nose_from_eyes", (nose - skeleton.compute_midpoint("eye")) / body_px),
        "mouth_open": compute_xy_norm(skeleton["upper_lip"] - skeleton["lower_lip"]) / face_height_px,
        "mouth_wide": compute_xy_norm(skeleton["left_lip_corner"] - skeleton["right_lip_corner"])
        / face_height_px,
    }


def _compute_arm_features(skeleton: Skeleton, side: str) -> Columns:
    body_px = skeleton.body_px
    shoulder = skeleton[f"{side}_shoulder"]
    elbow = skeleton[f"{side}_elbow"]
    wrist = skeleton[f"{side}_wrist"]
    ear = skeleton[f"{side}_ear"]
    fingers = nanmean([skeleton[f"{side}_index"], skeleton[f"{side}_pinky"]])
    hand = nanmean([wrist, fingers, fingers])  # two thirds of the way from the wrist to the fingers
    grip = nanmean([skeleton[f"{side}_index"], skeleton[f"{side}_thumb"]])
    columns = {
        **_split_xy("elbow", (elbow - shoulder) / body_px),
        **_split_xy("wrist", (wrist - skeleton.neck) / body_px),
        **_split_xy("hand_in_frame", hand / skeleton.size_px),
        "wrist_depth": (skeleton.get_depth(f"{side}_wrist") - skeleton.get_depth(f"{side}_shoulder"))
        / body_px,
        "wrist_seen": np.where(
            skeleton.visible_mask, np.nan_to_num(skeleton.get_score(f"{side}_wrist")), np.nan
        ),
        "elbow_seen": np.where(
            skeleton.visible_mask, np.nan_to_num(skeleton.get_score(f"{side}_elbow")), np.nan
        ),
        "arm_straight": compute_straightness(shoulder, elbow, wrist),
        "arm_reach": compute_xy_norm(wrist - shoulder) / body_px,
        "arm_raised": compute_straightness(elbow, shoulder, skeleton.compute_midpoint("hip")),
        "wrist_to_hips": compute_xy_norm(wrist - skeleton.compute_midpoint("hip")) / body_px,
        **_split_xy("forearm", normalize_vectors(wrist - elbow)),
        **_split_xy("fingers", (fingers - wrist) / body_px),
        **_split_xy("thumb", (skeleton[f"{side}_thumb"] - skeleton[f"{side}_pinky"]) / body_px),
        **_split_xy("hand_from_nose", (hand - skeleton["nose"]) / body_px),
        "hand_to_face": compute_xy_norm(hand - skeleton["nose"]) / body_px,
        "hand_to_mouth": compute_xy_norm(grip - skeleton.compute_midpoint("mouth")) / body_px,
        "hand_to_ear": compute_xy_norm(hand - ear) / body_px,
        # The wheel is not detected, so the hand's median position approximates it.
        "hand_to_wheel": compute_xy_norm(hand - nanmedian(hand)) / body_px,
    }
    return {f"{side}_{name}": values for name, values in columns.items()}
