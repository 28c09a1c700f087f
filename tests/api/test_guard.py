"""The decorator, and the sync twins."""

import asyncio
import dataclasses
import datetime
import decimal
import enum
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pydantic
import pytest

from reviewer_proxy import (
    BadInput,
    Client,
    Engine,
    SetupError,
    SyncClient,
    SyncEngine,
    conversation,
)
from reviewer_proxy.api import loops
from reviewer_proxy.api.arguments import Binder
from reviewer_proxy.testing import Recorder
from tests.api.rules import ONCE, RULES
from tests.client import call, exchange, user

APPROVAL = {"id": "r", "decision": "approve", "risk": 0, "feedback": ""}


def refund(order_id: str, amount: int = 900) -> dict:
    """Refund an order."""
    return {"refunded": amount}


async def refund_later(order_id: str, amount: int = 900) -> dict:
    await asyncio.sleep(0.02)
    return refund(order_id, amount)


async def test_positional_and_default_arguments_are_reviewed(reviewer):
    guarded = reviewer.guard(name="refund")(refund_later)
    with conversation("s"):
        assert "need a manager" in await guarded("A1")
        assert "need a manager" in await guarded("A1", 501)
        assert await guarded("A1", amount=40) == {"refunded": 40}
        assert ONCE in await guarded("A1", 30)


async def test_racing_duplicates_run_once_in_each_conversation(reviewer):
    guarded = reviewer.guard(refund_later, name="refund")

    async def race(session):
        with conversation(session):
            return await asyncio.gather(*(guarded("A1", 40) for _ in range(5)))

    for results in await asyncio.gather(race("one"), race("two")):
        assert results.count({"refunded": 40}) == 1


async def test_a_rejection_among_the_messages_does_not_block_the_correction(reviewer):
    guarded, messages = reviewer.guard(refund_later, name="refund"), [user("Refund A1001.")]
    with conversation(messages=messages):
        messages += exchange(call("refund", order_id="A1001"), await guarded("A1001"))
        assert "order_id" in await guarded("Z9381", 40)
        assert await guarded("A1001", 40) == {"refunded": 40}


async def test_a_sync_function_works_from_a_worker_thread(reviewer):
    guarded = reviewer.guard(refund)
    assert (guarded.__name__, guarded.__doc__) == ("refund", "Refund an order.")
    assert inspect.signature(guarded) == inspect.signature(refund)
    with conversation("s"):
        assert await asyncio.to_thread(guarded, "A1", 40) == {"refunded": 40}
        assert ONCE in await asyncio.to_thread(guarded, "A1", 40)


async def test_an_async_function_works_from_another_event_loop(reviewer):
    guarded = reviewer.guard(refund_later, name="refund")
    with conversation("s"):
        assert await asyncio.to_thread(asyncio.run, guarded("A1", 40)) == {"refunded": 40}
        assert ONCE in await guarded("A1", 40)


async def test_a_sync_call_that_would_deadlock_raises(write_config, monkeypatch):
    monkeypatch.setattr(loops, "STUCK_SECONDS", 0.05)
    async with Engine.open(write_config(RULES)) as engine:
        guarded = engine.guard(refund)
        with pytest.raises(SetupError, match="SyncEngine"):
            guarded("A1", 40)
        with ThreadPoolExecutor() as pool, pytest.raises(SetupError, match="SyncEngine"):
            pool.submit(guarded, "A1", 40).result()


async def test_an_exception_is_recorded_and_raised():
    def jam():
        raise RuntimeError("the till jammed")

    async with Recorder(lambda _: APPROVAL) as proxy, Client(proxy.url) as client:
        with pytest.raises(RuntimeError):
            await asyncio.to_thread(client.guard(jam))
    recorded = {"content": "RuntimeError: the till jammed", "is_error": True, "position": 0}
    assert (proxy.received[1].target, proxy.received[1].json) == ("/v1/reviews/r/results", recorded)


async def test_a_failure_to_record_does_not_lose_the_result(start, caplog):
    proxy, result = await start(), object()

    @Client(proxy.url).guard
    async def stop_the_proxy():
        await proxy.stop()
        return result

    assert await stop_the_proxy() is result
    assert "was not recorded" in caplog.text
    assert "could not be reviewed" in await stop_the_proxy()


async def test_methods_and_callable_objects_can_be_guarded(reviewer):
    class Till:
        @reviewer.guard(ignore=["lock"])
        async def refund(self, order_id, amount, lock):
            return amount

        async def __call__(self, order_id, amount):
            return amount

    with conversation("s"):
        assert "need a manager" in await reviewer.guard(Till(), name="refund")("A1", 900)
        assert await Till().refund("A1", 40, threading.Lock()) == 40
    for function, options in [(Till(), {}), (refund, {"ignore": ["x"]}), (lambda: (yield), {})]:
        with pytest.raises(SetupError):
            reviewer.guard(function, **options)


class Line(pydantic.BaseModel):
    amount: decimal.Decimal = pydantic.Field(exclude=True)
    from_: str = pydantic.Field(alias="from")


@dataclasses.dataclass
class Parcel:
    size: enum.Enum
    sent: datetime.date


def anything(first=None, /, *rest, **more): ...


def test_arguments_are_shown_whole():
    parcel = Parcel(enum.Enum("Size", {"LARGE": "l"}).LARGE, datetime.date(2026, 1, 2))
    given = (
        (Line(amount=9, **{"from": "x"}), parcel, {2, 1}),
        {"to": Path("a"), "raw": {1: b"\xff"}},
    )
    assert Binder(anything, ()).bind(*given) == {
        "first": {"amount": 9, "from": "x"},
        "rest": [{"size": "l", "sent": "2026-01-02"}, [1, 2]],
        "to": "a",
        "raw": {"1": "/w=="},
    }


def test_an_argument_that_cannot_be_shown_is_refused():
    cycle, unread = [], iter([1])
    cycle.append(cycle)
    for value in (object(), [float("inf")], {1: 1, "1": 2}, cycle, unread):
        with pytest.raises(BadInput, match="ignore"):
            Binder(anything, ()).bind([value], {})
    with pytest.raises(BadInput, match="two arguments"):
        Binder(anything, ()).bind([1], {"first": 2})
    assert list(unread) == [1]


def use_from_threads(opened):
    with opened as reviewer, ThreadPoolExecutor(8) as pool:
        guarded = reviewer.guard(refund)

        def attempt(number):
            with conversation(f"s{number % 4}"):
                return guarded("A1", 40)

        assert list(pool.map(attempt, range(24))).count({"refunded": 40}) == 4
        with conversation("last"):
            review = reviewer.review([{"name": "lookup"}], reports_results=True)
            reviewer.record_result(review.id, "found")
            assert asyncio.run(reviewer.guard(refund_later)("A1", 40)) == {"refunded": 40}


def test_a_sync_engine_serves_many_threads(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(f'{RULES}\n[store]\nurl = "sqlite:///{tmp_path}/store.db"')
    use_from_threads(SyncEngine.open(config))
    with SyncEngine.open(config) as engine:
        guarded = engine.guard(refund)
    with pytest.raises(SetupError, match="closed"):
        guarded("A1", 40)
    with pytest.raises(SetupError), SyncEngine.open(tmp_path / "missing.toml"):
        pass


async def test_a_sync_client_serves_many_threads(start):
    await asyncio.to_thread(use_from_threads, SyncClient((await start(RULES)).url))
