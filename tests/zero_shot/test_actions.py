import pytest

from kndar.datasets.classes import EDITIONS, Classes
from kndar.zero_shot.actions import VALIDATED_ACTIONS, match_classes


@pytest.mark.parametrize("edition", EDITIONS)
def test_match_classes_challenge_edition_gives_distinct_queries(edition):
    classes = EDITIONS[edition]
    assert len(set(match_classes(classes).values())) == len(classes.names.keys() - {0})


@pytest.mark.parametrize("edition", EDITIONS)
def test_match_classes_challenge_edition_has_seven_validated_classes(edition):
    queries = match_classes(EDITIONS[edition]).values()
    assert len([query for query in queries if query.action in VALIDATED_ACTIONS]) == 7


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("reach_backseat", "reaching behind"),
        ("reaching backwards", "reaching behind"),
        ("phonecall_right", "phone call"),
        ("Texting - left", "texting"),
        ("reaching for the radio", "controls"),
    ],
)
def test_match_classes_synonym_matches_builtin_action(name, expected):
    assert match_classes(Classes({1: name}))[1].action.name == expected


@pytest.mark.parametrize(
    "name", ["reach_side", "hands-free call", "not drinking", "loss of control", "sleepy"]
)
def test_match_classes_shared_word_matches_no_builtin_action(name):
    assert match_classes(Classes({1: name}))[1].action.name == name
