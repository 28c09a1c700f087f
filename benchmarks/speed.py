"""CPU per request at each entry point, as ratios to the floor, and to a peer, in the same run.

Checks and a rule are on, records are stored, and there is no reviewer model.
"""

import argparse
import asyncio
import contextlib
import re
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import NamedTuple

import aiohttp
import orjson
import uvloop

from benchmarks import model_traffic, processes, workloads


class Interface(NamedTuple):
    path: str
    workload: object
    #: What every answer must hold, or the timing would be that of an error.
    expected: bytes
    #: The proxy's own path for it.
    proxy_path: str
    peer: str = ""
    #: How many calls share each session, if they have one.
    session_length: int = 0


class CallLost(Exception):
    pass


SIZES = {"1KB": 1000, "60KB": 60_000, "600KB": 600_000}
INTERFACES = {
    "tools": Interface("/refund", workloads.tool_calls, b"accepted", "/tools/shop/refund"),
    "tools-session": Interface(
        "/once", workloads.tool_calls, b"accepted", "/tools/shop/once", "", 20
    ),
    "execute": Interface("/refund", workloads.executions, b"accepted", "/v1/execute"),
    "review": Interface("/refund", workloads.reviews, b'"approve"|accepted', "/v1/review"),
    "hook": Interface("/refund", workloads.hook_events, rb"^{}$|accepted", "/v1/hooks/codex"),
    "mcp": Interface("/mcp", workloads.mcp_calls, b"accepted", "/mcp/shop", "fastmcp"),
} | {
    api + ("-stream" if stream else ""): Interface(
        path,
        model_traffic.requests(api, stream),
        rb'"name": ?"refund"',
        f"/models/mock{path}",
        "litellm",
    )
    for api, path in model_traffic.PATHS.items()
    for stream in (False, True)
}
_ROW = "{:<18}{:>6}{:>9}{:>8}{:>8}{:>8}{:>8}{:>8}"
SETTINGS = """
[tools.shop]
url = "{upstream}"
openapi = "{openapi}"

[mcp.shop]
url = "{upstream}/mcp"

[models.mock]
url = "{upstream}"

[[rules]]
tool = "refund"
deny_if = "args.amount > 500"

[[rules]]
tool = "once"
deny_if = 'calls.exists(c, c.tool == "once" && !c.failed && c.args.order_id == args.order_id)'
"""
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {processes.LITELLM_KEY}"}
_MCP_HEADERS = {"Accept": "application/json, text/event-stream", "Mcp-Method": "tools/call"}
_MCP_HEADERS |= {"MCP-Protocol-Version": "2026-07-28", "Mcp-Name": "refund"}
# Long enough for the proxy to write the records that it still holds.
_SETTLE_SECONDS = 0.25


async def cpu_per_request(server, path, interface, size, clients, seconds):
    """In milliseconds."""
    streams = [interface.workload(size, seed) for seed in range(clients)]

    async def client(http, bodies, until):
        headers = dict(_MCP_HEADERS) if interface.path == "/mcp" else {}
        for done, body in enumerate(bodies):
            if interface.session_length and done % interface.session_length == 0:
                headers["X-Reviewer-Session"] = uuid.uuid4().hex
            if done and time.perf_counter() > until:
                return done
            async with http.post(server.url + path, data=body, headers=headers) as response:
                answer = await response.read()
            if response.status != 200 or not re.search(interface.expected, answer):
                raise CallLost(f"{server.url}{path} did not pass the call: {answer[-600:]}")
        return 0

    async with aiohttp.ClientSession(headers=HEADERS) as http:
        for duration in (seconds / 5, seconds):  # The first pass warms up.
            before, until = server.cpu_seconds(), time.perf_counter() + duration
            done = await asyncio.gather(*(client(http, bodies, until) for bodies in streams))
            await asyncio.sleep(_SETTLE_SECONDS)
    return 1000 * (server.cpu_seconds() - before) / sum(done)


async def text_delay(url, interface):
    """Median and 99th percentile, in milliseconds, from the provider's write to the client."""
    delays = []
    bodies = interface.workload(SIZES["60KB"], 0)
    async with aiohttp.ClientSession(headers=HEADERS) as http:
        for _ in range(20):
            async with http.post(f"{url}?paced", data=next(bodies)) as response:
                async for piece in response.content.iter_any():
                    now = time.monotonic_ns()
                    delays += [(now - int(sent)) / 1e6 for sent in re.findall(rb"@(\d+)@", piece)]
    return statistics.median(delays), statistics.quantiles(delays, n=100)[-1]


async def compare(floor, proxy, peers, options):
    print(f"CPU ms per request; medians of {options.runs} runs\n")
    print(_ROW.format("interface", "size", "clients", "floor", "proxy", "/floor", "peer", "/peer"))
    for name in options.interfaces:
        interface = INTERFACES[name]
        rivals = [(floor, interface.path), (proxy, interface.proxy_path)]
        if peer := peers.get(interface.peer):
            try:
                await cpu_per_request(peer, interface.path, interface, SIZES["1KB"], 1, 0.1)
                rivals.append((peer, interface.path))
            except CallLost as error:
                print(f"{interface.peer} is left out of {name}: {error}")
        for size in options.sizes:
            for clients in options.clients:
                load = (interface, SIZES[size], clients, options.seconds)
                runs = [
                    [await cpu_per_request(*rival, *load) for rival in rivals]
                    for _ in range(options.runs)
                ]
                least, ours, *theirs = map(statistics.median, zip(*runs, strict=True))
                cells = [f"{least:.2f}", f"{ours:.2f}", f"{ours / least:.1f}"]
                cells += [f"{theirs[0]:.1f}", f"{ours / theirs[0]:.3f}"] if theirs else ["", ""]
                print(_ROW.format(name, size, clients, *cells), flush=True)

    for name in sorted({"chat-stream", "messages-stream"}.intersection(options.interfaces)):
        interface = INTERFACES[name]
        for who, url in (
            ("floor", floor.url + interface.path),
            ("proxy", proxy.url + interface.proxy_path),
        ):
            median, worst = await text_delay(url, interface)
            print(f"{name} text delay, {who}: median {median:.2f} ms, p99 {worst:.2f} ms")


def time_hook(url):
    """From the start of the process to its verdict, beside an interpreter that does nothing."""
    event = orjson.dumps({"tool_name": "refund", "tool_input": {"amount": 20}})
    program = Path(sys.executable).with_name("reviewer-proxy")
    for what, command, expected in (
        ("bare Python", [sys.executable, "-c", ""], b""),
        ("hook command", [program, "hook", "claude-code", "--url", url], b"{}\n"),
    ):
        times = []
        for _ in range(21):
            started = time.perf_counter()
            if subprocess.check_output(command, input=event) != expected:
                raise CallLost(f"the {what} objected")
            times.append(time.perf_counter() - started)
        print(f"{what}: median {1000 * statistics.median(times):.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interfaces", nargs="+", default=list(INTERFACES), choices=INTERFACES)
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    parser.add_argument("--clients", nargs="+", type=int, default=[32])
    parser.add_argument("--seconds", type=float, default=1.2)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--litellm", type=Path, help="the `litellm` program, from litellm[proxy]")
    parser.add_argument("--fastmcp", type=Path, help="a Python that has fastmcp")
    options = parser.parse_args()

    with contextlib.ExitStack() as stack:
        openapi = Path(stack.enter_context(tempfile.TemporaryDirectory()), "shop.json")
        openapi.write_bytes(orjson.dumps(workloads.OPENAPI))
        upstream = stack.enter_context(processes.start_module("benchmarks.upstream")).url
        floor = stack.enter_context(processes.start_module("benchmarks.floor", upstream))
        settings = SETTINGS.format(upstream=upstream, openapi=openapi)
        proxy = stack.enter_context(processes.start_proxy(settings))
        peers = {}
        if options.litellm:
            peers["litellm"] = stack.enter_context(
                processes.start_litellm(options.litellm, upstream)
            )
        if options.fastmcp:
            server = processes.start_fastmcp(options.fastmcp, f"{upstream}/mcp")
            peers["fastmcp"] = stack.enter_context(server)
        uvloop.run(compare(floor, proxy, peers, options))
        time_hook(proxy.url)


if __name__ == "__main__":
    main()
