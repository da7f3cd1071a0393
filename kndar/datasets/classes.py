"""The action classes of a dataset. Background is not a class."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

MAX_CLASSES = 200
NORMAL_DRIVING = "normal forward driving"

_ACTIONS_2022 = (
    NORMAL_DRIVING,
    "drinking",
    "phone call (right)",
    "phone call (left)",
    "eating",
    "text (right)",
    "text (left)",
    "hair / makeup",
    "reaching behind",
    "adjust control panel",
    "pick up from floor (driver)",
    "pick up from floor (passenger)",
    "talk to passenger at the right",
    "talk to passenger at backseat",
    "yawning",
    "hand on head",
    "singing with music",
    "shaking or dancing with music",
)
_ACTIONS_ONLY_IN_2022 = (
    NORMAL_DRIVING,
    "hair / makeup",
    "singing with music",
    "shaking or dancing with music",
)
_ACTIONS_2024 = (
    *(name for name in _ACTIONS_2022 if name not in _ACTIONS_ONLY_IN_2022),
    "singing or dancing with music",
)
# Labels with fewer distinct classes do not identify the 2024 edition.
_MIN_CLASS_COUNT_2024 = 13


@dataclass(frozen=True)
class Classes:
    """A dataset's classes. Model cards store it, so the field names are storage format."""

    names: Mapping[int, str]
    """The names by id. Where 0 is not among them, a label of class 0 means background."""
    declared: bool = True
    """False if the classes were inferred from the ids in the labels."""
    tracks: Mapping[int, str] = field(default_factory=dict)
    """The track names by class id. Events on different tracks may overlap."""
    descriptions: Mapping[int, str] = field(default_factory=dict)
    """The text prompts of the zero-shot model, by class id."""

    @property
    def ids(self) -> list[int]:
        return sorted(self.names)

    def get_name(self, class_id: int) -> str:
        """Return the name of `class_id`, or `class N` if it has none."""
        return self.names.get(class_id, f"class {class_id}")

    def as_text(self) -> str:
        """Return the content of a `classes.txt`."""
        lines = []
        for class_id, name in self.names.items():
            line = f"{class_id} {name}"
            if class_id in self.tracks:
                line += f"; track: {self.tracks[class_id]}"
            if class_id in self.descriptions:
                line += f"; description: {self.descriptions[class_id]}"
            lines.append(f"{line}\n")
        return "".join(lines)

    @classmethod
    def from_ids(cls, ids: Collection[int]) -> Classes:
        """Return undeclared classes with the names `class N`."""
        return cls({class_id: f"class {class_id}" for class_id in sorted(ids)}, declared=False)


EDITIONS = {
    "aicity2022": Classes(dict(enumerate(_ACTIONS_2022))),
    "aicity2024": Classes(dict(enumerate(_ACTIONS_2024, start=1))),
}
DEFAULT_CLASSES = Classes(
    names={
        1: "phone call",
        2: "texting",
        3: "drinking",
        4: "reaching behind",
        5: "yawning",
        6: "eyes closed",
        7: "looking away",
    },
    tracks={1: "hands", 2: "hands", 3: "hands", 4: "hands", 5: "mouth", 6: "eyes", 7: "head"},
)
# Added to the id of a default class that a dataset does not list, so that it differs from all listed ids.
UNLISTED_CLASS_OFFSET = 1000


def detect_edition(class_ids: Collection[int]) -> str | None:
    """Return the AI City edition of `class_ids`, or None. Every class is acted, so the highest id decides."""
    action_ids = set(class_ids) - {0}
    if not action_ids or max(action_ids) > max(EDITIONS["aicity2022"].names):
        return None
    if max(action_ids) > max(EDITIONS["aicity2024"].names):
        return "aicity2022"
    return "aicity2024" if len(action_ids) >= _MIN_CLASS_COUNT_2024 else None
