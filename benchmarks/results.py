"""What checking a 60 KB result costs, as a share of the floor's CPU for the same exchange.

python -m benchmarks.results
"""

import contextlib
import functools
import itertools
import statistics
import sys
import tempfile
from pathlib import Path

import msgspec
import orjson
import uvloop
from aiohttp import web

from benchmarks import floor, processes, workloads
from benchmarks.speed import Interface, cpu_per_request
from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.conversation import Step
from reviewer_proxy.core.outcome import Outcome
from reviewer_proxy.evaluate.cases import Trace
from reviewer_proxy.learn.contracts import mine

SIZE, RUNS = 60_000, 7
TOOLS = ("unchecked", "declared", "written", "mined")
_SETTINGS = """
[review]
mined_contracts = "{folder}/mined.json"

[tools.shop]
url = "{upstream}"
openapi = "{folder}/shop.json"

[[contracts]]
tool = "written"
expect = "result.amount > 0 && result.order_id.startsWith('A')"
"""


def results(count):
    return [next(workloads.tool_calls(SIZE, seed)) for seed in range(count)]


def requests(size, seed):
    return (b'{"page":%d}' % number for number in itertools.count())


def serve_backend(port):
    bodies = itertools.cycle(results(64))

    async def answer(request):
        return web.Response(body=next(bodies), content_type="application/json")

    floor.serve(answer, port)


def serve_floor(port, upstream):
    """Here the result is the large body, so that is what the floor parses and dumps."""

    async def relay(request):
        response = await floor.relay(upstream, request)
        response.body = orjson.dumps(orjson.loads(response.body))
        return response

    floor.serve(relay, port)


def write_contracts(folder):
    declared = {"200": {"content": {"application/json": {"schema": workloads.REFUND}}}}
    taken = {"requestBody": {"content": {"application/json": {}}}}
    paths = {
        f"/{name}": {
            "post": {"operationId": name, "responses": declared if name == "declared" else {}}
            | taken
        }
        for name in TOOLS
    }
    Path(folder, "shop.json").write_bytes(orjson.dumps({"openapi": "3.1.0", "paths": paths}))
    steps = (Step(Call.of("mined", {}), Outcome("ok", 200, each.decode())) for each in results(64))
    mined = mine(Trace(str(number), [step]) for number, step in enumerate(steps))
    Path(folder, "mined.json").write_bytes(msgspec.json.encode(mined))


async def compare(bare, proxy):
    interface = Interface("/unchecked", requests, b"order_id", "")
    measure = functools.partial(cpu_per_request, interface=interface, size=0, clients=32, seconds=2)
    rivals = [(bare, "/unchecked"), *((proxy, f"/tools/shop/{name}") for name in TOOLS)]
    runs = [[await measure(*rival) for rival in rivals] for _ in range(RUNS)]
    least, unchecked, *_ = medians = [statistics.median(each) for each in zip(*runs, strict=True)]
    print(f"floor: {least:.3f} ms")
    for name, cost in zip(TOOLS, medians[1:], strict=True):
        print(f"{name}: {cost:.3f} ms; checking adds {(cost - unchecked) / least:.2f} of the floor")


def main():
    with contextlib.ExitStack() as stack:

        def start(role, *arguments):
            port = processes.free_port()
            command = (*processes.MODULE, "benchmarks.results", role, port, *arguments)
            return stack.enter_context(processes.start(port, *command))

        folder = stack.enter_context(tempfile.TemporaryDirectory())
        write_contracts(folder)
        upstream = start("backend").url
        settings = _SETTINGS.format(upstream=upstream, folder=folder)
        proxy = stack.enter_context(processes.start_proxy(settings))
        uvloop.run(compare(start("floor", upstream), proxy))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["backend", port]:
            serve_backend(int(port))
        case ["floor", port, upstream]:
            serve_floor(int(port), upstream)
        case _:
            main()
