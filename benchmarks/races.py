"""Two replicas on PostgreSQL race for one approval, of which exactly one may have the use.

python -m benchmarks.races [--races 1000]
"""

import argparse
import asyncio
import itertools
import random
import secrets
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import orjson
import uvloop

from benchmarks.model_traffic import PATHS
from benchmarks.replicas import open_client, running
from benchmarks.stand_ins import Backend, Provider
from benchmarks.workloads import REFUND
from reviewer_proxy.web.keys import digest_of
from tests.postgres import Postgres

# No rule reads history, since that would queue a session's writes and leave nothing to race for.
_SETTINGS = """
[store]
url = "{store}"

[models.agent]
url = "{provider}"

[tools.guarded]
url = "{backend}"
require_approval = true

[tools.shop]
url = "{backend}"

[[rules]]
tool = "cancel"
deny_if = "args.amount > 10"
message = "That is too much to cancel."

[[rules]]
tool = "transfer"
ask_if = "args.amount > 10"
message = "A person must approve this transfer."
"""
_KEYS = {name: secrets.token_hex(24) for name in ("approver", "denier")}
_AT_ONCE = 8
# Wide enough to make up for the head start of the replica that has the approval in memory.
_JITTER_SECONDS = 0.015


class Answer(NamedTuple):
    status: int
    review_id: str | None
    body: dict


class Broken(Exception):
    pass


def signed(person):
    return {"X-Reviewer-Key": _KEYS[person]}


def expect(what, found, wanted):
    if found != wanted:
        raise Broken(f"{what}: {found}, not {wanted}")


class Races:
    """Each race returns who won, and the review id under which its call must have run, if any."""

    def __init__(self, client, replicas):
        self._client, self._replicas = client, replicas

    async def approval(self, order, home):
        tools = [{"type": "function", "function": {"name": "refund", "parameters": REFUND}}]
        messages = [{"role": "user", "content": f"Refund {order}. It came to 20."}]
        asked = {"model": "chat", "messages": messages, "tools": tools}
        session = {"X-Reviewer-Session": order}
        draft = await self._post(f"{home.url}/models/agent{PATHS['chat']}", asked, session)
        expect("the model proxy's status", draft.status, 200)
        return await self._call_both("guarded/refund", order, session, home)

    async def allowance(self, order, home):
        # Half have a session, in which the loser may meet the repeat check before the rule.
        session = {"X-Reviewer-Session": order} if int(order[1:]) % 4 < 2 else {}
        denied = await self._call(home, "shop/cancel", order, session)
        expect("the first try's status", denied.status, 403)
        url = f"{home.admin}/v1/reviews/{denied.review_id}/allow"
        allowed = await self._post(url, {}, signed("approver"))
        expect("the allowance's status", allowed.status, 200)
        return await self._call_both("shop/cancel", order, session, home)

    async def held_call(self, order, home):
        call = asyncio.create_task(self._call(home, "shop/transfer", order, {}))
        held = await self._until_held(order, home, call)
        approver = random.choice(self._replicas)

        def answer(replica):
            person = signed("approver" if replica is approver else "denier")
            said = {"approve": replica is approver}
            return self._post(f"{replica.admin}/v1/holds/{held}", said, person)

        winner, _ = await self._race(answer, losing={409})
        is_approved = winner is approver
        expect("the held call's status", (await call).status, 200 if is_approved else 403)
        record = await self._get(f"{home.admin}/v1/reviews/{held}")
        expect("the record's decision", record["decision"], "approve" if is_approved else "deny")
        expect("the labels", [each["correct"] for each in record["labels"]], [is_approved])
        said = "approval" if is_approved else "denial"
        return [*self._names(winner, home), said], held if is_approved else None

    async def _until_held(self, order, home, call):
        while not call.done():
            await asyncio.sleep(0.02)
            # A hold does not name its arguments, but its record can be found by its user.
            found = await self._get(f"{home.admin}/v1/reviews?q={order}")
            holds = await self._get(f"{home.admin}/v1/holds")
            ours = {each["id"] for each in found["reviews"]}
            if held := ours & {each["review_id"] for each in holds}:
                return held.pop()
        raise Broken(f"the call was not held, and got {call.result().status}")

    async def _call_both(self, path, order, session, home):
        def call(replica):
            return self._call(replica, path, order, session)

        winner, answer = await self._race(call, losing={403, 422})
        return self._names(winner, home), answer.review_id

    async def _race(self, send, losing):
        async def enter(replica):
            await asyncio.sleep(random.uniform(0, _JITTER_SECONDS))  # Or one is always sent first.
            return replica, await send(replica)

        entries = await asyncio.gather(*map(enter, self._replicas))
        won, lost = sorted(entries, key=lambda entry: entry[1].status)
        if won[1].status != 200 or lost[1].status not in losing:
            raise Broken(f"the statuses were {won[1].status} and {lost[1].status}")
        return won

    def _names(self, winner, home):
        where = "the replica where it began" if winner is home else "the other replica"
        return [f"replica {self._replicas.index(winner) + 1}", where]

    async def _call(self, replica, path, order, session):
        arguments, headers = {"order_id": order, "amount": 20}, session | {"X-Reviewer-User": order}
        return await self._post(f"{replica.url}/tools/{path}", arguments, headers)

    async def _post(self, url, body, headers=None):
        async with self._client.post(url, json=body, headers=headers) as response:
            review_id = response.headers.get("X-Reviewer-Review-Id")
            return Answer(response.status, review_id, orjson.loads(await response.read()))

    async def _get(self, url):
        async with self._client.get(url, headers=signed("approver")) as response:
            expect("the admin API's status", response.status, 200)
            return await response.json()


async def repeat(title, race, orders, replicas, backend):
    """Returns whether every race had one winner, and the backend ran the winners alone."""
    wins, faults, due, began = Counter(), Counter(), Counter(), time.monotonic()
    waiting = zip(orders, itertools.cycle(replicas))
    backend.log.clear()

    async def work():
        for order, home in waiting:
            try:
                names, review_id = await race(order, home)
            except Broken as error:
                faults[str(error)] += 1
                continue
            wins.update(names)
            due.update([(order, review_id)] if review_id else [])

    await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
    ran = Counter((orjson.loads(run.body)["order_id"], run.review_id) for run in backend.log)
    print(f"\n{title}: {len(orders)} races in {time.monotonic() - began:.0f} s")
    for name, count in [
        ("had exactly one winner", len(orders) - faults.total()),
        *((f"BROKEN: {fault}", count) for fault, count in faults.items()),
        *((f"won by {name}", count) for name, count in sorted(wins.items())),
        ("calls ran", ran.total()),
        ("ran with no win", (ran - due).total()),
        ("won and did not run", (due - ran).total()),
    ]:
        print(f"{count:6}  {name}", flush=True)
    return not faults and ran == due


async def run(count, folder, store):
    async with Backend() as backend, Provider() as provider, open_client() as client:
        settings = _SETTINGS.format(store=store, provider=provider.url, backend=backend.url)
        for name, key in _KEYS.items():
            settings += f'[keys.{name}]\nrole = "admin"\nsha256 = "{digest_of(key)}"\n'
        async with running(2, folder, settings, client) as replicas:
            races, serials, kept = Races(client, replicas), itertools.count(1_000_000), []
            for title, race in {
                "a model proxy's approval, used at both tool proxies": races.approval,
                '"allow once", used at both tool proxies': races.allowance,
                "a held call, approved at one replica and denied at the other": races.held_call,
            }.items():
                orders = [f"A{next(serials)}" for _ in range(count)]
                kept.append(await repeat(title, race, orders, replicas, backend))
    return all(kept)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--races", type=int, default=1000, help="of each kind")
    count = parser.parse_args().races
    with tempfile.TemporaryDirectory() as folder, Postgres() as server:
        is_kept = uvloop.run(run(count, Path(folder), server.new_database()))
    raise SystemExit(0 if is_kept else 1)
