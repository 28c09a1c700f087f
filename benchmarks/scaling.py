"""CPU per request, and memory, at a usual size and at ten times that, along each dimension.

python -m benchmarks.scaling
"""

import itertools
import random
import re
import tempfile
from pathlib import Path

import aiohttp
import orjson
import uvloop

from benchmarks import processes, workloads
from benchmarks.speed import HEADERS, SETTINGS

_serial = itertools.count(1_000_000)
_LEAST_CPU_SECONDS = 0.4


def _refund(**more):
    return {"order_id": f"A{next(_serial)}", "amount": 5} | more


def _review(calls=1, tools=1, messages=1, candidates=1):
    rng, drafts = random.Random(0), [[_refund() for _ in range(calls)] for _ in range(candidates)]
    said = [{"role": "user", "content": workloads.prose(rng, 40)}] * messages
    said += [{"role": "user", "content": orjson.dumps(drafts).decode()}]
    names = ["refund", *(f"tool_{n}" for n in range(1, tools))]
    return "/v1/review", {
        "messages": said,
        # They differ each time, so that no cache has read them before.
        "tools": [
            {"name": n, "description": str(next(_serial)), "parameters": workloads.REFUND}
            for n in names
        ],
        "candidates": [
            {"tool_calls": [{"name": "refund", "arguments": a} for a in d]} for d in drafts
        ],
    }


def _lines(count):
    lines = [{"sku": f"S{n}", "quantity": 1} for n in range(count)]
    return "/tools/shop/refund", _refund(lines=lines)


#: For each: the usual size, and a request of a given size.
DIMENSIONS = {
    "items in the arguments": (1000, _lines),
    "messages": (300, lambda size: _review(messages=size)),
    "tools on offer": (40, lambda size: _review(tools=size)),
    "calls in a draft": (12, lambda size: _review(calls=size)),
    "candidates": (3, lambda size: _review(candidates=size)),
    "rules": (30, lambda size: ("/tools/shop/refund", _refund())),
    "operations": (200, lambda size: (f"/tools/shop/things/{size - 1}/7", {})),
    "calls in the session": (100, lambda size: ("/tools/shop/once", _refund())),
}


def _settings(name, size, upstream, folder):
    paths = {
        f"/things/{n}/{{id}}": {"post": {"operationId": f"thing_{n}"}}
        for n in range(size if name == "operations" else 0)
    }
    document = workloads.OPENAPI | {"paths": workloads.OPENAPI["paths"] | paths}
    (openapi := Path(folder, "shop.json")).write_bytes(orjson.dumps(document))
    rules = (
        f'[[rules]]\ntool = "refund"\ndeny_if = "args.amount == {n + 9}"\n' for n in range(size)
    )
    more = "".join(rules) if name == "rules" else ""
    return (
        f'{SETTINGS.format(upstream=upstream, openapi=openapi)}{more}[review]\nstrategy = "select"'
    )


async def measure(http, proxy, name, size):
    """Milliseconds of CPU for a request, and the process's MiB afterwards."""

    async def send(session):
        path, body = DIMENSIONS[name][1](size)
        headers = {"X-Reviewer-Session": session} if session else {}
        async with http.post(proxy.url + path, data=orjson.dumps(body), headers=headers) as answer:
            if not re.search(rb'"approve"|accepted', text := await answer.read()):
                raise SystemExit(f"{name}: {text[:300]}")

    spent = count = 0
    while spent < _LEAST_CPU_SECONDS:
        session = str(next(_serial)) if name == "calls in the session" else None
        for _ in range(size - 25 if session else 1):
            await send(session)
        before = proxy.cpu_seconds()
        for _ in range(50):
            await send(session)
        spent, count = spent + proxy.cpu_seconds() - before, count + 50
    return 1000 * spent / count, proxy.process.memory_info().rss / 2**20


async def main(upstream, folder):
    async with aiohttp.ClientSession(headers=HEADERS) as http:
        for name, (usual, _) in DIMENSIONS.items():
            found = []
            for size in (usual, 10 * usual):
                with processes.start_proxy(_settings(name, size, upstream, folder)) as proxy:
                    found.append(await measure(http, proxy, name, size))
            (cpu, memory), (more_cpu, more_memory) = found
            print(
                f"{name}, {usual} to {10 * usual}: {cpu:.2f} to {more_cpu:.2f} ms "
                f"({more_cpu / cpu:.1f} times), {memory:.0f} to {more_memory:.0f} MiB",
                flush=True,
            )


if __name__ == "__main__":
    with (
        processes.start_module("benchmarks.upstream") as server,
        tempfile.TemporaryDirectory() as at,
    ):
        uvloop.run(main(server.url, at))
