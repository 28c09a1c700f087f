"""CPU per request of the tool door and the review API, as a ratio to the floor in the same run.

Checks and a rule are on, records are stored, and there is no reviewer model.
"""

import argparse
import asyncio
import contextlib
import statistics
import tempfile
import time
from pathlib import Path

import aiohttp
import orjson
import uvloop
from rich.console import Console
from rich.table import Table

from benchmarks import workloads
from benchmarks.processes import free_port, start, start_proxy

SIZES = {"1 KB": 1000, "60 KB": 60_000, "600 KB": 600_000}
INTERFACES = {
    "tool door": ("/tools/shop/refund", workloads.tool_calls),
    "review API": ("/v1/review", workloads.reviews),
}
_SETTINGS = """
[tools.shop]
url = "{backend}"
openapi = "{openapi}"

[[rules]]
tool = "refund"
deny_if = "args.amount > 500"
"""
# Long enough for the proxy to write the records that it still holds.
_SETTLE_SECONDS = 0.3


async def measure(server, path, workload, size, clients, seconds):
    """Returns the server's CPU per request and the median latency, both in milliseconds."""
    latencies = []
    streams = [workload(size, seed) for seed in range(clients)]

    async def client(http, bodies, until):
        for body in bodies:
            started = time.perf_counter()
            if started > until:
                return
            async with http.post(server.url + path, data=body) as response:
                answer = orjson.loads(await response.read())
            if response.status != 200 or answer.get("decision", "approve") != "approve":
                raise SystemExit(f"a call was not approved, so the timing is void: {answer}")
            latencies.append(time.perf_counter() - started)

    async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as http:
        for duration in (seconds / 5, seconds):  # The first pass warms up.
            latencies.clear()
            before, until = server.cpu_seconds(), time.perf_counter() + duration
            await asyncio.gather(*(client(http, bodies, until) for bodies in streams))
            await asyncio.sleep(_SETTLE_SECONDS)
    cpu = server.cpu_seconds() - before
    return 1000 * cpu / len(latencies), 1000 * statistics.median(latencies)


async def compare(floor, proxy, options):
    table = Table("Interface", "Size", "Clients", "Floor CPU", "Proxy CPU", "Ratio", "Latency")
    table.caption = f"Milliseconds per request; medians of {options.runs} runs."
    for interface in options.interfaces:
        path, workload = INTERFACES[interface]
        for size in options.sizes:
            for clients in options.clients:
                load = (path, workload, SIZES[size], clients, options.seconds)
                runs = [
                    (*await measure(floor, *load), *await measure(proxy, *load))
                    for _ in range(options.runs)
                ]
                floor_cpu, _, cpu, latency = map(statistics.median, zip(*runs, strict=True))
                figures = (f"{x:.2f}" for x in (floor_cpu, cpu, cpu / floor_cpu, latency))
                table.add_row(interface, size, str(clients), *figures)
    Console().print(table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interfaces", nargs="+", default=list(INTERFACES), choices=INTERFACES)
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    parser.add_argument("--clients", nargs="+", type=int, default=[32, 1])
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()

    with contextlib.ExitStack() as stack:
        openapi = Path(stack.enter_context(tempfile.TemporaryDirectory()), "shop.json")
        openapi.write_bytes(orjson.dumps(workloads.OPENAPI))
        port = free_port()
        backend = stack.enter_context(start(port, "benchmarks.floor", port))
        port = free_port()
        floor = stack.enter_context(start(port, "benchmarks.floor", port, backend.url))
        settings = _SETTINGS.format(backend=backend.url, openapi=openapi)
        proxy = stack.enter_context(start_proxy(settings))
        uvloop.run(compare(floor, proxy, options))


if __name__ == "__main__":
    main()
