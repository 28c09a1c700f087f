"""CPU per request at `/v1/review` and `/v1/execute` as more is turned on, beside the floor.

python -m benchmarks.everything_on

Memories serve only a reviewer model, so the last steps have a scripted one. Its SDK's work counts.
The shipped scorer abstains on all but opening turns, so those are timed apart.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import orjson
import uvloop
from aiohttp import web

from benchmarks import floor, processes, workloads
from benchmarks.learning import prose
from benchmarks.speed import SETTINGS, SIZES, Interface, cpu_per_request
from reviewer_proxy.config.settings import StoreConfig
from reviewer_proxy.core.learning import SHIPPED, GateAttempt, Learned
from reviewer_proxy.prompting.memories import Memory, as_json
from reviewer_proxy.store.bundles import BundleRepository, version_of
from reviewer_proxy.store.database import open_database

_CONTRACT = """[[contracts]]\ntool = "refund"\nexpect = 'result.status == "accepted"'\n"""
_APPROVED = b'"approve"|accepted'
_INTERFACES = {
    path: Interface("/refund", workloads.reviews, _APPROVED, path)
    for path in ("/v1/review", "/v1/execute")
}
_OPENING = Interface("/refund", workloads.opening_turns, _APPROVED, "/v1/review")


async def approve(request):
    await request.read()
    message = {"content": '{"verdict": "approve", "risk": 0, "feedback": ""}'}
    return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})


def store_with_memories(folder, count):
    texts = ("when", "do", "risk_cues", "avoid", "recover")
    memories = (
        Memory(audience="reviewer", tools=("refund",), **{name: prose(20) for name in texts})
        for _ in range(count)
    )
    files = {memory.path: as_json(memory) for memory in memories}
    settings = StoreConfig.in_file(Path(folder, "learned.db"))
    repository, attempt = (
        BundleRepository(open_database(settings)),
        GateAttempt(version_of(files), SHIPPED, "", 0, "untested", ""),
    )
    repository.record(attempt, files, [Learned(text, set()) for text in files.values()])
    repository.promote(attempt.version)
    return f'[store]\nurl = "{settings.url}"\n'


async def cell(bare, proxy, interface, size):
    least = await cpu_per_request(bare, interface.path, interface, size, 32, 0.7)
    ours = await cpu_per_request(proxy, interface.proxy_path, interface, size, 32, 1)
    return f"{ours:.2f} ms ({ours / least:.1f})"


async def compare(bare, base, steps):
    for step, more in steps.items():
        with processes.start_proxy(base + more) as proxy:
            for path, interface in _INTERFACES.items():
                cells = [await cell(bare, proxy, interface, size) for size in SIZES.values()]
                print(f"{step:<28}{path:<13}{' / '.join(cells)}", flush=True)
            print(f"{step:<28}{'opening turn':<13}{await cell(bare, proxy, _OPENING, 0)}")


def main():
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        (openapi := Path(folder, "shop.json")).write_bytes(orjson.dumps(workloads.OPENAPI))
        upstream = stack.enter_context(processes.start_module("benchmarks.upstream")).url
        bare = stack.enter_context(processes.start_module("benchmarks.floor", upstream))
        model = stack.enter_context(processes.start_module("benchmarks.everything_on")).url
        # It rejects nothing, since these requests are made up.
        scorer = "[scorer]\nenabled = true\nmax_risk = 1\n"
        reviewer = f'[reviewer]\nmodel = "m"\nbase_url = "{model}"\n'
        steps = {
            "rules and receipts": "",
            "and the scorer": scorer,
            "and a model": scorer + reviewer,
            "and 1,000 memories": scorer + reviewer + store_with_memories(folder, 1000),
        }
        print(f"CPU per request, and its ratio to the floor, at {' / '.join(SIZES)}")
        uvloop.run(
            compare(bare, SETTINGS.format(upstream=upstream, openapi=openapi) + _CONTRACT, steps)
        )


if __name__ == "__main__":
    floor.serve(approve, int(sys.argv[1])) if sys.argv[1:] else main()
