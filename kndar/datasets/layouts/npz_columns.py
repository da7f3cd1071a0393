"""The names of the 57 features of the original KNDAR, in the order of its `.npz` files."""

from kndar.pose.joints import SIDES

_CORNERS = ("lower_corner", "upper_corner")
ANGLES = (
    ("nose", *_CORNERS),
    ("left_wrist", *_CORNERS),
    ("right_wrist", *_CORNERS),
    ("left_shoulder", "left_elbow", "left_wrist"),
    ("left_elbow", "left_shoulder", "left_hip"),
    ("right_shoulder", "right_elbow", "right_wrist"),
    ("right_elbow", "right_shoulder", "right_hip"),
    ("left_eye", "nose", "right_eye"),
    ("nose", "left_shoulder", "right_shoulder"),
    ("nose", "right_shoulder", "left_shoulder"),
    ("nose", "left_ear", "left_eye"),
    ("nose", "right_ear", "right_eye"),
    ("left_ear", "right_hip", "right_shoulder"),
    ("right_ear", "left_hip", "left_shoulder"),
    ("left_shoulder", "right_hip", "right_shoulder"),
    ("right_shoulder", "left_hip", "left_shoulder"),
)
DISTANCES = (
    *((joint, corner) for corner in _CORNERS for joint in ("nose", "left_wrist", "right_wrist")),
    *(("nose", f"{side}_{part}") for part in ("shoulder", "ear") for side in SIDES),
    ("left_eye", "right_eye"),
    ("left_ear", "right_ear"),
    *(
        (f"{side}_{first_part}", f"{side}_{second_part}")
        for first_part, second_part in (("ear", "wrist"), ("elbow", "hip"), ("wrist", "hip"))
        for side in SIDES
    ),
)
COCO_JOINTS = (
    "nose",
    *(
        f"{side}_{part}"
        for part in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
        for side in SIDES
    ),
)
# The joints whose displacement, and the angles whose change, between rows is a feature.
DISPLACEMENT_JOINTS = COCO_JOINTS[: COCO_JOINTS.index("right_wrist") + 1]
ROTATION_ANGLES = ANGLES[: ANGLES.index(("left_eye", "nose", "right_eye"))]
FEATURE_NAMES = (
    *("angle_" + "-".join(joints) for joints in ANGLES),
    *("distance_" + "-".join(joints) for joints in DISTANCES),
    *("box_width", "box_height", "box_x", "box_y"),
    *(f"shift_{joint}" for joint in DISPLACEMENT_JOINTS),
    *("turn_" + "-".join(joints) for joints in ROTATION_ANGLES),
    "lip_gap",
)
