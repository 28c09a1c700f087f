"""Which lessons a review or a conversation gets, and how the gate weighs a change."""

import pytest

from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.conversation import Conversation, Message, Transcript
from reviewer_proxy.learn.gate import TurnResult, compare
from reviewer_proxy.prompting.memories import Lesson, Library, digest

LESSONS = [
    *(
        Lesson(f"noise{n}", "reviewer", "", ("refund",), "When a refund is due.")
        for n in range(3000)
    ),
    Lesson("parcel", "reviewer", "", ("refund",), "When a refund is for a damaged parcel."),
    Lesson("long", "reviewer", "", ("refund",), "A damaged parcel. " * 100),
    Lesson("wipe", "reviewer", "", ("wipe",), "When a damaged parcel is wiped."),
    Lesson("agent", "agent", "", ("refund",), "Damaged parcels need a photograph."),
    Lesson("ann", "agent", digest("ann"), (), "Be brief."),
]
LIBRARY = Library(LESSONS, tokens=100)


def test_the_reviewer_gets_the_nearest_for_its_tool_within_the_budget():
    conversation = Conversation(Transcript([Message("user", "My parcel came damaged.")]))
    found = [each.id for each in LIBRARY.for_reviewer([Call.of("refund", {})], conversation, "ann")]
    assert (found[0], len(found)) == ("parcel", 5)
    assert {"long", "wipe", "agent", "ann"}.isdisjoint(found)
    assert LIBRARY.for_reviewer([Call.of("look", {})], conversation, None) == []


@pytest.mark.parametrize(
    ("request_text", "tools", "user", "expected"),
    [
        ("A damaged parcel", ["refund"], "ann", ["ann", "agent"]),
        ("A damaged parcel", ["refund"], "bob", ["agent"]),
        ("A damaged parcel", ["look"], None, []),
        ("Good morning", ["refund"], None, []),
    ],
)
def test_the_agent_gets_its_users_and_those_for_its_tools(request_text, tools, user, expected):
    assert [each.id for each in LIBRARY.for_agent(request_text, tools, user)] == expected


def test_a_gain_in_one_group_may_be_chance_and_an_outage_is_no_mistake():
    def chance(groups):
        marks = (
            [TurnResult(str(n % groups), right, False) for n in range(12)]
            for right in (False, True)
        )
        return compare("", *marks).chance

    assert chance(1) == pytest.approx(0.5, abs=0.02)
    assert chance(12) < 0.01
    found = compare(
        "",
        [TurnResult("a", True, True), TurnResult("b", None, True)],
        [TurnResult("a", None, True)] * 2,
    )
    assert (found.turns, found.harms) == (0, (0, 0))
