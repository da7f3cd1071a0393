"""The built-in actions, and the matching of a dataset's classes to them by name."""

import re
from typing import NamedTuple

from kndar.datasets.classes import NORMAL_DRIVING, Classes

HANDS = "hands"
MOUTH = "mouth"
EYES = "eyes"
HEAD = "head"
NORMAL_DRIVING_NAMES = (NORMAL_DRIVING, "normal driving", "safe driving")


class Action(NamedTuple):
    """A driver action that the zero-shot model can score."""

    name: str
    track: str
    pattern: str
    """A regular expression that matches the class names of this action."""
    phrases: tuple[str, ...] = ()
    """Paraphrases that complete a prompt. An action with none is scored by a rule."""


PHONE_CALL = Action(
    "phone call",
    HANDS,
    r"\b(phone)?call(s|ing)?\b|phoning|talk.*phone|phone.*(talk|ear)",
    (
        "talking on a mobile phone",
        "holding a phone to the ear",
        "making a phone call with a hand at the ear",
        "with a mobile phone held against the side of the head",
        "speaking into a cell phone while driving",
    ),
)
TEXTING = Action(
    "texting",
    HANDS,
    r"\btext(s|ing)?\b|typing",
    (
        "texting on a mobile phone",
        "holding a smartphone in one hand and looking at it",
        "typing a message on a phone screen",
        "holding a mobile phone near the steering wheel",
        "using a smartphone while driving",
    ),
)
DRINKING = Action(
    "drinking",
    HANDS,
    r"\bdrink(s|ing)?\b",
    (
        "drinking from a cup",
        "drinking from a bottle",
        "holding a cup of coffee",
        "holding a can of drink",
        "drinking while driving",
        "holding a water bottle",
    ),
)
REACHING = Action(
    "reaching behind",
    HANDS,
    r"^reach(ing)?$|\breach.*\b(behind|back|backseat|backwards?|rear)\b",
    (
        "reaching behind into the back seat",
        "turned around with an arm stretched to the back seat",
        "twisting to get something from behind",
        "reaching back over the seat",
    ),
)
YAWNING = Action("yawning", MOUTH, r"yawn")
EYES_CLOSED = Action("eyes closed", EYES, r"eyes? (closed|shut)|closed eyes|\b(a|micro)?sleep(s|ing)?\b")
LOOKING_AWAY = Action("looking away", HEAD, r"look\w* away|looking (left|right|down)|off the road")
VALIDATED_ACTIONS = (PHONE_CALL, TEXTING, DRINKING, REACHING, YAWNING, EYES_CLOSED, LOOKING_AWAY)
"""The actions whose accuracy has been measured and is adequate."""
CONTROLS = Action(
    "controls",
    HANDS,
    r"control panel|controls|radio",
    (
        "adjusting the car radio",
        "pressing a button on the centre console",
        "stretching an arm forward to the dashboard controls",
    ),
)
GROOMING = Action(
    "grooming",
    HANDS,
    r"hair|make ?up|hand on head",
    ("fixing their hair", "putting on makeup", "touching their face or head with a hand"),
)
PASSENGER = Action("talking", HANDS, r"talk.*passenger(?!.*back)")
BUILTIN_ACTIONS = (*VALIDATED_ACTIONS, CONTROLS, GROOMING, PASSENGER)
SIDED_ACTIONS = (PHONE_CALL, TEXTING, DRINKING, LOOKING_AWAY)
OBJECT_ACTIONS = (PHONE_CALL, TEXTING, DRINKING)
"""The actions in which the driver holds an object."""
NEGATIVE_ACTIONS = (*OBJECT_ACTIONS, GROOMING)
"""They are in the softmax even if the dataset does not list them, so that none is confused with another."""
NEGATION = re.compile(r"\b(no|not|non|without|hands.?free)\b")
"""A class name that matches this is not matched to a built-in action."""
DRIVING = Action(
    "driving",
    HANDS,
    "",
    (
        "driving with both hands on the steering wheel",
        "looking at the road ahead",
        "sitting and driving attentively",
        "with empty hands on the wheel",
        "driving a car",
    ),
)


class ClassQuery(NamedTuple):
    """The action, and optionally the side, that is scored for one class. It is hashed into cache keys."""

    action: Action
    side: str | None
    """The only hand or direction that counts as this class."""


def match_classes(classes: Classes) -> dict[int, ClassQuery]:
    """Return a query for each class id: a built-in action, or else one from its description or name."""
    queries: dict[int, ClassQuery] = {}
    for class_id, name in classes.names.items():
        text = name.lower().replace("_", " ")
        if text in NORMAL_DRIVING_NAMES:
            continue
        query = _match_builtin_action(text)
        if query is None or class_id in classes.descriptions or query in queries.values():
            phrase = classes.descriptions.get(class_id, re.sub(r"\s*/\s*", " or ", text))
            action = Action(name, track=classes.tracks.get(class_id, HANDS), pattern="", phrases=(phrase,))
            query = ClassQuery(action, None)
        queries[class_id] = query
    return queries


def _match_builtin_action(class_name: str) -> ClassQuery | None:
    if NEGATION.search(class_name):
        return None
    for action in BUILTIN_ACTIONS:
        if re.search(action.pattern, class_name):
            side = re.search(r"\b(left|right|down)\b", class_name)
            return ClassQuery(action, side[1] if side and action in SIDED_ACTIONS else None)
    return None
