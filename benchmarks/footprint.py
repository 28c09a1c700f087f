"""Memory and time at start, how the store grows, and how much the reviewer model is sent.

python -m benchmarks.footprint [--litellm LITELLM]
"""

import argparse
import contextlib
import random
import sqlite3
import statistics
import tempfile
import time
from pathlib import Path

import aiohttp
import orjson
import uvloop
from aiohttp import web

from benchmarks import model_traffic, processes, workloads
from benchmarks.speed import HEADERS
from reviewer_proxy.server.listener import listen

_CHAT = model_traffic.PATHS["chat"]
_RULE = '[[rules]]\ntool = "refund"\ndeny_if = "args.amount > 500"\n'
_TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": workloads.REFUND}}]


async def compare_starts(http, upstream, litellm):
    models = f'[models.mock]\nurl = "{upstream}"\n{_RULE}'
    model = f'[reviewer]\nmodel = "m"\nbase_url = "{upstream}"\n'
    model += '[[review.tools]]\ntool = "*"\nreviewers = ["rules"]\n'
    rivals = {
        "proxy": (lambda: processes.start_proxy(models), "/models/mock"),
        "proxy with a reviewer's SDK": (
            lambda: processes.start_proxy(models + model),
            "/models/mock",
        ),
    }
    if litellm:
        rivals["LiteLLM"] = lambda: processes.start_litellm(litellm, upstream), ""
    medians = {}
    for name, (start, prefix) in rivals.items():
        runs = []
        for body in (next(model_traffic.requests("chat", False)(1000, seed)) for seed in range(3)):
            with start() as server:
                await http.post(server.url + prefix + _CHAT, data=body, raise_for_status=True)
                runs.append(
                    (time.perf_counter() - server.started, server.process.memory_info().rss)
                )
        medians[name] = [statistics.median(each) for each in zip(*runs, strict=True)]
    for name, (seconds, memory) in medians.items():
        print(f"{name}: first answer after {seconds:.2f} s, {memory / 2**20:.0f} MiB", end="")
        theirs = medians.get("LiteLLM")
        print(
            f" ({seconds / theirs[0]:.3f} and {memory / theirs[1]:.3f} of LiteLLM)"
            if theirs
            else ""
        )


async def grow_a_conversation(http, upstream, turns):
    rng, messages = random.Random(0), []
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "store.db")
        settings = f'[store]\nurl = "sqlite:///{store}"\n[models.mock]\nurl = "{upstream}"\n'
        with processes.start_proxy(settings) as proxy:
            for turn in range(turns):
                said = f"Refund A{1_000_000 + turn}. {workloads.prose(rng, 40)}"
                messages.append({"role": "user", "content": said})
                body = {"model": "chat", "messages": messages, "tools": _TOOLS}
                answer = await http.post(f"{proxy.url}/models/mock{_CHAT}", data=orjson.dumps(body))
                messages.append((await answer.json())["choices"][0]["message"])
                result = {"tool_call_id": messages[-1]["tool_calls"][0]["id"], "role": "tool"}
                messages.append(result | {"content": workloads.prose(rng, 120)})
        with contextlib.closing(sqlite3.connect(store)) as database:
            assert database.execute("SELECT count(*) FROM reviews").fetchone() == (turns,)
        size, text = store.stat().st_size / 1000, len(orjson.dumps(messages)) / 1000
    print(f"{turns} turns: a conversation of {text:.0f} KB, and a store of {size:.0f} KB")


async def weigh_the_prompt(http):
    async def approve(request):
        sizes.append(sum(len(each["content"]) for each in (await request.json())["messages"]))
        message = {"content": '{"verdict": "approve", "risk": 0, "feedback": ""}'}
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})

    sizes, bodies = [], workloads.reviews(2000, 0)
    async with listen([web.post("/chat/completions", approve)]) as url:
        with processes.start_proxy(f'[reviewer]\nmodel = "m"\nbase_url = "{url}"') as proxy:
            for _ in range(3):
                await http.post(f"{proxy.url}/v1/review", data=next(bodies), raise_for_status=True)
    print(f"3 drafts after a short conversation: {len(sizes)} requests, of {sizes} characters")


async def measure(upstream, litellm):
    async with aiohttp.ClientSession(headers=HEADERS) as http:
        await compare_starts(http, upstream, litellm)
        for turns in (50, 500):
            await grow_a_conversation(http, upstream, turns)
        await weigh_the_prompt(http)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--litellm", type=Path, help="the `litellm` program, from litellm[proxy]")
    with processes.start_module("benchmarks.upstream") as server:
        uvloop.run(measure(server.url, parser.parse_args().litellm))
