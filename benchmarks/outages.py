"""Breaks each part in turn under load, then compares the backend's log with the store.

python -m benchmarks.outages [--store sqlite] [--replicas 2] [--calls 100000] [--rounds 3]
"""

import argparse
import asyncio
import contextlib
import itertools
import math
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import uvloop

from benchmarks.outage_calls import KINDS, POLICY, Agents, compare, read_store
from benchmarks.outage_stores import Disk, open_store
from benchmarks.replicas import open_client, running
from benchmarks.stand_ins import Backend, Reviewer

_CLIENTS = 64
# A fault outlasts the proxy's timeout with the reviewer and the backend.
_FAULT_SECONDS, _TIMEOUT_SECONDS = 3, 2
_RESUME_SECONDS = 60


class Outage(NamedTuple):
    name: str
    began: float
    ended: float
    #: From the fault's end until every replica served again. Infinite if one never did.
    resume_seconds: float

    def met(self, call):
        return call.ended >= self.began and call.sent <= self.ended


def faults_of(replicas, store, disk, reviewer, backend):
    victims, starts = itertools.cycle(replicas), []

    @contextlib.asynccontextmanager
    async def killed():
        replica = next(victims)
        await replica.kill()
        yield
        # Not awaited, so that the start-up counts towards the time to resume.
        starts.append(asyncio.create_task(replica.start()))

    return [
        ("proxy killed", killed, _FAULT_SECONDS),
        *store.outages(_FAULT_SECONDS),
        ("disk full", lambda: disk.full(store, replicas), 2 * _FAULT_SECONDS),
        ("reviewer stalled", reviewer.stalled, _FAULT_SECONDS),
        ("reviewer dropped", reviewer.dropped, _FAULT_SECONDS),
        ("backend stalled", backend.stalled, _FAULT_SECONDS),
        ("backend dropped", backend.dropped, _FAULT_SECONDS),
    ]


async def inflict(agents, name, fault, seconds):
    began = time.monotonic()
    async with fault():
        await asyncio.sleep(seconds)
    lifted = time.monotonic()
    try:
        await asyncio.wait_for(agents.until_served(), _RESUME_SECONDS)
    except TimeoutError:
        return Outage(name, began, time.monotonic(), math.inf)
    return Outage(name, began, time.monotonic(), time.monotonic() - lifted)


async def load(agents, faults, count):
    """Spreads the faults evenly over the calls."""

    async def until_sent(calls):
        await asyncio.sleep(_TIMEOUT_SECONDS + 0.5)  # For the calls that the last fault stalled.
        while len(agents.calls) < calls:
            await asyncio.sleep(0.1)

    await asyncio.wait_for(agents.until_served(), _RESUME_SECONDS)
    clients, outages = [asyncio.create_task(agents.work()) for _ in range(_CLIENTS)], []
    for number, fault in enumerate(faults, 1):
        await until_sent(count * number / (len(faults) + 1))
        outages.append(await inflict(agents, *fault))
        if outages[-1].resume_seconds == math.inf:
            break
    else:
        await until_sent(count)
    agents.is_done = True
    await asyncio.gather(*clients)
    return outages


def statuses(calls):
    counts = sorted(Counter(call.status for call in calls).items())
    return ", ".join(f"{count} x {status or 'no answer'}" for status, count in counts) or "none"


def report_outages(outages, calls):
    """Returns how many of them disturbed no call, and so proved nothing."""
    print(f"\n{'fault':18}{'times':>5}{'resumed in':>12}{'calls met':>11}  of which disturbed")
    for name in dict.fromkeys(outage.name for outage in outages):
        own = [outage for outage in outages if outage.name == name]
        met = [call for call in calls if any(outage.met(call) for outage in own)]
        longest = max(outage.resume_seconds for outage in own)
        disturbed = statuses(call for call in met if call.is_disturbed)
        print(f"{name:18}{len(own):5}{longest:10.2f} s{len(met):11}  {disturbed}")
    disturbed = [call for call in calls if call.is_disturbed]
    stray = (call for call in disturbed if not any(outage.met(call) for outage in outages))
    print(f"disturbed between faults: {statuses(stray)}")
    return sum(not any(map(outage.met, disturbed)) for outage in outages)


def report(outages, calls, backend, records):
    print(f"{len(calls)} calls sent, {len(backend.log)} ran, {len(records)} records\n")
    for kind in KINDS:
        print(f"{kind:20}{statuses(call for call in calls if call.kind == kind)}")
    harmless = report_outages(outages, calls)
    kills = [outage.began for outage in outages if outage.name == "proxy killed"]
    seen, broken = compare(calls, backend, records, kills)
    broken["faults after which service did not resume"] = sum(
        outage.resume_seconds == math.inf for outage in outages
    )
    broken["faults that disturbed no call"] = harmless
    for title, counts in (("outcomes", sorted(seen.items())), ("must be 0", broken.items())):
        print(f"\n{title}")
        for name, count in counts:
            print(f"{count:7}  {name}")
    return not any(broken.values())


async def run(given, disk, store):
    async with Backend() as backend, Reviewer() as reviewer, open_client() as client:
        settings = (
            f'[store]\nurl = "{store.url}"\n{reviewer.settings}timeout = {_TIMEOUT_SECONDS}\n'
            f'[tools.shop]\nurl = "{backend.url}"\ntimeout = {_TIMEOUT_SECONDS}\n{POLICY}'
        )
        # The proxies' logs are on the disk that fills, as they would be on one machine.
        async with running(given.replicas, disk.folder, settings, client) as replicas:
            agents, began = Agents(client, replicas), time.monotonic()
            faults = faults_of(replicas, store, disk, reviewer, backend) * given.rounds
            outages = await load(agents, faults, given.calls)
            print(f"{_CLIENTS} clients for {time.monotonic() - began:.0f} s")
    if store.revivals:
        print(f"a full disk ended PostgreSQL {store.revivals} times, and it was started again")
    return report(outages, agents.calls, backend, read_store(store.url))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--store", choices=("postgres", "sqlite"), default="postgres")
    parser.add_argument("--replicas", type=int, choices=(1, 2), default=2)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3, help="how often each fault comes")
    parser.add_argument("--no-mount", action="store_true", help="use RLIMIT_FSIZE, not a tmpfs")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o711)  # PostgreSQL may run as another user.
        disk = Disk(folder / "disk", 256 + given.calls // 250, not given.no_mount)
        print(f"{given.store}, replicas: {given.replicas}, full disk by {disk.method}", flush=True)
        with contextlib.closing(disk), open_store(given.store, disk.folder) as store:
            return uvloop.run(run(given, disk, store))


if __name__ == "__main__":
    raise SystemExit(0 if main() else 1)
