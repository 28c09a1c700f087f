"""Plays recorded episodes through the tool door, against a backend that returns their results.

python -m benchmarks.episodes DATA/episodes/*.jsonl --episodes 20
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web

from benchmarks.processes import start_proxy
from reviewer_proxy.doors.server import listen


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


async def play(episode, session, http, backend, counts):
    messages = episode["messages"]
    for label in episode["labels"]:
        index = label["message"]
        call = messages[index]["tool_calls"][label["call"]]
        results = (m for m in messages[index:] if m.get("tool_call_id") == call["id"])
        backend.result = next(results, {}).get("content") or ""
        backend.received.clear()

        conversation = {"messages": messages[:index], "tools": episode["tools"]}
        await http.put(f"/v1/sessions/{session}", json=conversation, raise_for_status=True)
        name, body = call["function"]["name"], call["function"]["arguments"].encode()
        headers = {"X-Reviewer-Session": session, "Content-Type": "application/json"}
        async with http.post(f"/tools/recorded/{name}", data=body, headers=headers) as response:
            rejected = response.content_type == "application/problem+json"
            intact = rejected or await response.text() == backend.result
        if not intact or backend.received != ([] if rejected else [(f"/{name}", body)]):
            raise SystemExit(f"{episode['id']}: message {index} was not relayed faithfully")
        truth = {True: "right", False: "wrong", None: "unlabelled"}[label["correct"]]
        counts[f"{truth} calls {'rejected' if rejected else 'forwarded'}"] += 1


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--episodes", type=int, help="how many of each file; by default all")
    options = parser.parse_args()

    backend = RecordedBackend()
    async with listen([web.post("/{tool}", backend.answer)], "127.0.0.1", 0, 2**20) as url:
        with start_proxy(f'[tools.recorded]\nurl = "{url}"') as proxy:
            async with aiohttp.ClientSession(proxy.url) as http:
                for path in options.files:
                    lines = path.read_text("utf-8").strip().split("\n")[: options.episodes]
                    counts = Counter()
                    for number, line in enumerate(lines):
                        await play(json.loads(line), f"{path.stem}-{number}", http, backend, counts)
                    print(f"{path.name}: {len(lines)} episodes")
                    for what, count in sorted(counts.items()):
                        print(f"  {count:5} {what}")


if __name__ == "__main__":
    uvloop.run(main())
