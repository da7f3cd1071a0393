"""The actions of a synthetic driver, and the posture at each time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kndar.core.arrays import Floats
from kndar.demo.cabin_drawing import DrawnPosture

DRIVING = DrawnPosture()
# The posture of each action, by its class id in the 2023 and 2024 challenges.
ACTIONS = {
    1: replace(
        DRIVING, right_elbow=(-0.6, 0.65, 0.4), right_wrist=(-0.16, -0.05, 0.4), head=(0, -0.58, -0.1)
    ),
    2: replace(
        DRIVING, right_elbow=(-0.85, 0.5, 0.3), right_wrist=(-0.45, -0.25, 0.1), head=(-0.05, -0.54, 0)
    ),
    3: replace(DRIVING, left_elbow=(0.85, 0.5, 0.3), left_wrist=(0.45, -0.25, 0.1), head=(0.05, -0.54, 0)),
    8: replace(
        DRIVING, right_elbow=(-1.0, 0.55, 0.3), right_wrist=(-1.55, 0.85, 0.6), head=(-0.1, -0.52, 0.1)
    ),
    14: replace(DRIVING, left_elbow=(1.05, -0.35, 0.1), left_wrist=(0.5, -0.88, 0)),
}
PHONE_CALL_IDS = (2, 3)
TRANSITION_S = 0.7
# In shoulder widths.
ACTION_OFFSET_STD = 0.03
SWAY_AMPLITUDE = 0.015


class ScriptedAction(NamedTuple):
    """One occurrence of an action, in whole seconds."""

    class_id: int
    start_s: int
    end_s: int


def generate_script(seed: int) -> list[ScriptedAction]:
    """Return each of `ACTIONS` once, in a random order and at random times."""
    rng = np.random.default_rng(seed)
    actions = []
    end_s = 0
    for class_id in rng.permutation(list(ACTIONS)).tolist():
        start_s = end_s + int(rng.integers(3, 7))
        end_s = start_s + int(rng.integers(4, 8))
        actions.append(ScriptedAction(class_id, start_s, end_s))
    return actions


def compute_posture(script: Sequence[ScriptedAction], t_s: float, seed: int) -> DrawnPosture:
    """Return the posture at `t_s`, with an offset for each action and a sway, both derived from `seed`."""
    positions = _get_joint_positions(DRIVING)
    for action in script:
        progress = np.clip(min(t_s - action.start_s, action.end_s - t_s) / TRANSITION_S + 0.5, 0, 1)
        if progress > 0:
            offset = np.random.default_rng([seed, action.class_id]).normal(
                0, ACTION_OFFSET_STD, positions.shape
            )
            smoothstep = progress**2 * (3 - 2 * progress)
            positions += smoothstep * (_get_joint_positions(ACTIONS[action.class_id]) + offset - positions)
    phases = np.random.default_rng(seed).uniform(0, 2 * np.pi, positions.shape)
    positions += SWAY_AMPLITUDE * np.sin(0.9 * t_s + phases)
    is_talking = any(
        action.class_id in PHONE_CALL_IDS and action.start_s < t_s < action.end_s for action in script
    )
    mouth_open = 0.4 * abs(np.sin(5 * t_s)) if is_talking else 0.0
    right_elbow, right_wrist, left_elbow, left_wrist, head = positions.tolist()
    return DrawnPosture(right_elbow, right_wrist, left_elbow, left_wrist, head, mouth_open)


def _get_joint_positions(posture: DrawnPosture) -> Floats:
    joints = [posture.right_elbow, posture.right_wrist, posture.left_elbow, posture.left_wrist, posture.head]
    return np.array(joints, float)
