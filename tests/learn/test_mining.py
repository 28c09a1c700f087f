"""`learn contracts`."""

import json
import random

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.conversation import Step
from reviewer_proxy.core.outcome import Outcome
from reviewer_proxy.core.toolset import NO_TOOLSET
from reviewer_proxy.evaluate.cases import Trace
from reviewer_proxy.learn.contracts import mine
from reviewer_proxy.receipts.monitor import Monitor
from tests.client import call, exchange, tool, user
from tests.commands import run, write_lines


def order(number):
    draw = random.Random(number)
    return {
        "id": f"A{number + 100}",
        "status": ("open", "sent", "lost")[number % 3],
        "owner": f"Name{'abcdefghij'[number % 10]} Surname{'xyzuvw'[number // 10 % 6]}",
        "day": f"2026-{draw.randint(1, 12):02}-11",
        "items": [{"price": draw.randint(5, 90)}],
        "notes": ["late"] * (number % 2),
        "cards": {f"card_{number + 4000}": {"balance": draw.randint(0, 3)}},
    } | ({"gift": True} if number == 7 else {})


def step(number, result):
    text = result if isinstance(result, str) else json.dumps(result)
    return Step(Call.of("get_order", {"id": f"a{number + 100}"}), Outcome.of_message(text, False))


def receipt(mined, made):
    found = Monitor([], mined).receipt("", made.call, made.outcome, (NO_TOOLSET, NO_TOOLSET))
    return found and found.text


MINED = mine(Trace(str(number), [step(number, order(number))]) for number in range(40))


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({}, None),
        ({"owner": "José O'Neill-Ng", "notes": [], "new": 1, "gift": "yes"}, None),
        ({"status": "melted"}, "`status` is none of the expected values"),
        ({"day": "11/03/2026"}, "`day` is not in the expected form"),
        ({"items": []}, "`items` is empty"),
        ({"items": [{"price": -8}]}, "`items.*.price` is less than"),
        ({"items": [{"price": 8000}]}, "`items.*.price` is greater than"),
        ({"items": [{}]}, "`items.*.price` is missing"),
        ({"cards": {"card_1234": {"balance": None}}}, "`cards.*.balance` is not of type"),
        ({"owner": "undefined"}, "`owner` holds a value that it never should"),
        ({"id": "A101"}, "`id` does not match the argument `id`"),
    ],
)
def test_mined_properties(change, problem):
    found = receipt(MINED, step(99, order(99) | change))
    assert problem in found if problem else found is None


def test_nobodys_own_values_are_kept_and_one_customer_proves_nothing():
    assert not any(own in str(MINED) for own in ("Surname", "A100", "card_4", "gift"))
    assert mine(Trace("one", [step(number, order(number))]) for number in range(40)) == {}


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 10**9) | st.text(max_size=5) | st.just("x-1😀"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab*"), inner),
    max_leaves=5,
)


@settings(max_examples=150)
@given(st.lists(VALUES, min_size=1, max_size=3))
def test_what_it_was_mined_from_keeps_to_the_contract(values):
    steps = [step(0, {"it": value}) for value in values]
    mined = mine(Trace(str(group), steps) for group in range(12))
    assert [receipt(mined, each) for each in steps] == [None] * len(steps)


async def test_contracts_and_recoveries_are_learned_from_files_and_the_store(
    start, backend, write_config, tmp_path
):
    command = ("learn", "contracts", "--config", write_config())
    assert "too few traces" in (await run(*command))[1]

    proxy = await start()
    backend.reply = lambda sent: order(int(sent.json["id"][1:]) - 100)
    for number in range(80):
        await proxy.call("get_order", f"s{number}", id=f"A{number + 100}")
    await proxy.stop()

    def episode(group, helper, passed):
        failure = exchange(call("refund", id="A5"), "Error: order A5 is closed")
        messages = [user("Hi"), *failure, *exchange(call(helper), "ok")]
        return {"group": group, "messages": messages, "passed": passed}

    lines = [episode(n, *(("reopen", True) if n < 12 else ("shout", False))) for n in range(40)]
    assert "It is active" in (await run(*command, write_lines(tmp_path / "e.jsonl", lines)))[1]

    proxy = await start()
    backend.reply = lambda _: order(3)
    receipts = (await proxy.call("get_order", id="A777")).headers["X-Reviewer-Receipt"]
    assert "`id` does not match the argument" in receipts
    backend.reply = lambda _: web.Response(status=409, text="closed")
    await proxy.supply("t", tools=[tool(name) for name in ("refund", "reopen", "shout")])
    receipts = (await proxy.call("refund", "t")).headers["X-Reviewer-Receipt"]
    assert receipts.endswith("Tools that can help: `reopen`.")


def test_one_persons_profile_is_not_kept_though_it_comes_in_many_sessions():
    profile = {
        "name": "Zeb Quixote",
        "mail": "z@mail.test",
        "Wire the money abroad": 1,
        "tier": "gold",
    }
    mined = str(mine(Trace(str(number), [step(0, profile)]) for number in range(40)))
    assert [each for each in ("Quixote", "mail.test", "abroad", "gold") if each in mined] == [
        "gold"
    ]
