"""Plays recorded episodes through the tool proxy, against a backend that returns their results.

python -m benchmarks.episodes DATA/episodes/*.jsonl --episodes 20

With --config they stay in that file's store, with their labels and outcomes, for the console.
"""

import argparse
import contextlib
import json
import tempfile
from collections import Counter
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web

from reviewer_proxy.config.load import load_config
from reviewer_proxy.config.settings import BackendConfig, LogConfig, ServerConfig, StoreConfig
from reviewer_proxy.server.app import running
from reviewer_proxy.server.listener import listen
from reviewer_proxy.telemetry.logs import configure_logs


class RecordedBackend:
    """Answers with the result that the episode recorded for the call being played."""

    def __init__(self):
        self.result = ""
        self.received = []

    async def answer(self, request):
        self.received.append((request.path, await request.read()))
        return web.Response(
            text=self.result, status=400 if self.result.startswith("Error") else 200
        )


async def play(episode, session, proxy, http, backend, counts):
    messages = episode["messages"]
    for label in episode["labels"]:
        index = label["message"]
        call = messages[index]["tool_calls"][label["call"]]
        results = (m for m in messages[index:] if m.get("tool_call_id") == call["id"])
        backend.result = next(results, {}).get("content") or ""
        backend.received.clear()

        conversation = {"messages": messages[:index], "tools": episode["tools"]}
        await http.put(
            f"{proxy.agents}/v1/sessions/{session}", json=conversation, raise_for_status=True
        )
        name, body = call["function"]["name"], call["function"]["arguments"].encode()
        headers = {"X-Reviewer-Session": session, "Content-Type": "application/json"}
        url = f"{proxy.agents}/tools/recorded/{name}"
        async with http.post(url, data=body, headers=headers) as response:
            rejected = response.content_type == "application/problem+json"
            intact = rejected or await response.text() == backend.result
        if not intact or backend.received != ([] if rejected else [(f"/{name}", body)]):
            raise SystemExit(f"{episode['id']}: message {index} was not relayed faithfully")
        truth = {True: "right", False: "wrong", None: "unlabelled"}[label["correct"]]
        counts[f"{truth} calls {'rejected' if rejected else 'forwarded'}"] += 1
        if label["correct"] is not None:
            which = {"review_id": response.headers["X-Reviewer-Review-Id"], "source": "dataset"}
            await http.post(f"{proxy.admin}/v1/labels", json=which | {"correct": label["correct"]})
    await http.put(f"{proxy.agents}/v1/sessions/{session}", json={"messages": messages})
    outcome = {"session": session, "passed": episode["passed"]}
    await http.post(f"{proxy.admin}/v1/outcomes", json=outcome)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--episodes", type=int, help="how many of each file; by default all")
    parser.add_argument("--config", type=Path, help="take the store and the rules from this file")
    options = parser.parse_args()

    configure_logs(LogConfig(level="error"))
    backend = RecordedBackend()
    async with contextlib.AsyncExitStack() as stack:
        url = await stack.enter_async_context(listen([web.post("/{tool}", backend.answer)]))
        own = {
            "server": ServerConfig(port=0, admin_port=0),
            "tools": {"recorded": BackendConfig(url=url)},
        }
        if not options.config:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            own["store"] = StoreConfig.in_file(Path(folder, "episodes.db"))
        config = load_config(options.config).model_copy(update=own)
        proxy = await stack.enter_async_context(running(config))
        http = await stack.enter_async_context(aiohttp.ClientSession())
        for path in options.files:
            lines = path.read_text("utf-8").strip().split("\n")[: options.episodes]
            counts = Counter()
            for number, line in enumerate(lines):
                await play(json.loads(line), f"{path.stem}-{number}", proxy, http, backend, counts)
            print(f"{path.name}: {len(lines)} episodes")
            for what, count in sorted(counts.items()):
                print(f"  {count:5} {what}")


if __name__ == "__main__":
    uvloop.run(main())
