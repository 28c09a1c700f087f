"""The calls of the outage benchmark, and the comparison of what ran with what was recorded."""

import asyncio
import itertools
import random
import time
from collections import Counter
from dataclasses import dataclass

import aiohttp
import orjson
import sqlalchemy as sa

from benchmarks.stand_ins import FORBIDDEN
from reviewer_proxy.config.settings import StoreConfig
from reviewer_proxy.store import tables
from reviewer_proxy.store.database import open_database
from reviewer_proxy.store.reading import records_named

POLICY = """
[[review.tools]]
tool = "re*"
reviewers = ["schema", "arguments", "repeats", "rules"]

[[rules]]
tool = "refund"
deny_if = "args.amount > 500"
message = "Refunds over 500 need a manager."

[[rules]]
tool = "redeem"
deny_if = 'calls.exists(c, c.tool == "redeem" && !c.failed && c.args.voucher == args.voucher)'
message = "This voucher was redeemed already."
"""
#: Each kind's share of the turns, its tool and its arguments.
KINDS = {
    "good": (85, "refund", {"amount": 20}),
    "against a rule": (6, "refund", {"amount": 900}),
    "good, to the model": (5, "ship", {"item": "book"}),
    "bad, to the model": (2, "ship", {"item": FORBIDDEN}),
    "once only": (2, "redeem", {}),
}
_GOOD, _BAD = ("good", "good, to the model"), ("against a rule", "bad, to the model")
_PAUSE_SECONDS = 0.2
_TRIES = 5


@dataclass(slots=True)
class Call:
    kind: str
    body: bytes
    voucher: str | None
    sent: float
    ended: float = 0.0
    #: 0 where no answer came.
    status: int = 0
    was_told_it_did_not_run: bool = False
    has_hung: bool = False

    @property
    def is_disturbed(self):
        return self.status == 0 or self.status >= 500


class Agents:
    def __init__(self, client, replicas):
        self._client, self._replicas = client, replicas
        self._vouchers = (f"V{n}" for n in itertools.count())
        self._rng = random.Random(0)
        self.calls = []
        self.is_done = False

    async def work(self):
        shares = [share for share, _, _ in KINDS.values()]
        while not self.is_done:
            [kind] = self._rng.choices(list(KINDS), shares)
            if kind == "once only":
                await self._redeem()
            elif (await self._send(self._rng.choice(self._replicas), kind)).is_disturbed:
                await asyncio.sleep(_PAUSE_SECONDS)  # Or an outage would use up all the calls.

    async def until_served(self):
        """Returns once each replica has run a call of each kind that may run."""

        async def probe(replica, kind):
            while True:
                voucher = next(self._vouchers) if kind == "once only" else None
                if (await self._send(replica, kind, voucher)).status == 200:
                    return
                await asyncio.sleep(0.05)

        probes = itertools.product(self._replicas, (*_GOOD, "once only"))
        await asyncio.gather(*itertools.starmap(probe, probes))

    async def _redeem(self):
        """At both replicas at once, and again after a fault, when a second run is likeliest."""
        voucher, both = next(self._vouchers), (self._replicas[0], self._replicas[-1])
        for _ in range(_TRIES):
            pair = await asyncio.gather(*(self._send(each, "once only", voucher) for each in both))
            if not any(call.is_disturbed for call in pair):
                return
            await asyncio.sleep(1)

    async def _send(self, replica, kind, voucher=None):
        _, tool, arguments = KINDS[kind]
        arguments = arguments | {"serial": len(self.calls)}
        headers = {"Content-Type": "application/json"}
        if voucher:
            arguments["voucher"] = headers["X-Reviewer-Session"] = voucher
        self.calls.append(call := Call(kind, orjson.dumps(arguments), voucher, time.monotonic()))
        url = f"{replica.url}/tools/shop/{tool}"
        try:
            async with self._client.post(url, data=call.body, headers=headers) as response:
                call.was_told_it_did_not_run = b"did not run" in await response.read()
                call.status = response.status
        except (aiohttp.ClientError, TimeoutError) as error:
            call.has_hung = isinstance(error, TimeoutError)
        finally:
            call.ended = time.monotonic()
        return call


@dataclass(slots=True)
class Recorded:
    serial: int
    approver: str | None
    state: str | None


def read_store(url):
    """Each record by its id, read as the admin API reads it."""
    engine, found = open_database(StoreConfig(url=url)), {}
    with engine.connect() as connection:
        ids = connection.scalars(sa.select(tables.reviews.c.id)).all()
        for start in range(0, len(ids), 500):
            for record in records_named(connection, ids[start : start + 500]):
                review, verdict = record.review, record.review.verdict
                found[review.id] = Recorded(
                    review.first_call.arguments["serial"],
                    verdict.reviewer if verdict.approves else None,
                    record.results[0].outcome.state if record.results else None,
                )
    engine.dispose()
    return found


def compare(calls, backend, records, kills):
    """Returns what happened, and how often each promise was broken."""
    seen, runs, vouchers = Counter(), Counter(), Counter()
    unrecorded = unapproved = altered = failed = misread = forgotten = 0
    for run in backend.log:
        serial = orjson.loads(run.body)["serial"]
        call, record = calls[serial], records.get(run.review_id)
        runs[serial] += 1
        vouchers[call.voucher] += bool(call.voucher)
        altered += (run.tool, run.body) != (KINDS[call.kind][1], call.body)
        if record is None or record.serial != serial:
            unrecorded += 1
            unapproved += call.kind in _BAD
            continue
        approver = "model" if run.tool == "ship" else "checks only"
        unapproved += call.kind in _BAD or record.approver != approver
        failed += record.state == "failed"
        misread += run.review_id in backend.lost and record.state != "unknown"
        if call.status == 200 and record.state != "ok":
            # A result has a second to reach the disk, so only a kill within it may lose one.
            forgotten += not any(abs(kill - call.ended) < 1 for kill in kills)
        heard = "the agent heard" if call.status == 200 else "the agent did not hear"
        heard = "the backend never answered" if run.review_id in backend.lost else heard
        seen[f"ran, {heard}, recorded as {record.state}"] += 1
    unrun = Counter(each.state for each in records.values() if each.serial not in runs)
    for state, count in unrun.items():
        seen[f"did not run, recorded as {state or 'blocked'}"] = count

    def count(test):
        return sum(test(call, serial in runs) for serial, call in enumerate(calls))

    return seen, {
        "ran unapproved": unapproved,
        "ran twice": sum(times > 1 for times in runs.values()),
        "once-only vouchers redeemed twice": sum(times > 1 for times in vouchers.values()),
        "ran with other bytes than were sent": altered,
        "ran with no record": unrecorded,
        "ran, but recorded as failed": failed,
        "outcome lost, but not recorded as unknown": misread,
        "result missing, with no kill within a second": forgotten,
        "did not run, but recorded as ok": unrun["ok"],
        "ran, but the agent was told otherwise": count(
            lambda call, ran: ran and call.was_told_it_did_not_run
        ),
        "did not run, but answered 200": count(lambda call, ran: call.status == 200 and not ran),
        "good, but rejected": count(lambda call, _: call.kind in _GOOD and call.status // 100 == 4),
        "hung until the agent gave up": count(lambda call, _: call.has_hung),
        "answered 500": count(lambda call, _: call.status == 500),
    }
