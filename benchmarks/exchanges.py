"""Plays recorded provider replies through a model proxy, by default and with every call denied.

python -m benchmarks.exchanges DATA/wire/exchanges.jsonl
"""

import argparse
import json
import re
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web

from benchmarks.processes import start_proxy
from reviewer_proxy.server.listener import listen

ROUTES = {"chat": "chat/completions", "responses": "responses", "messages": "messages"}
DENY_ALL = '[[rules]]\ntool = "*"\ndeny_if = "true"\n'
# Found by text, so that the proxy's own parsers are not the judge of the proxy.
_CALL = re.compile(r'"tool_calls":\s*\[\s*\{|"type":\s*"(function_call|tool_use)"')


async def play(exchanges, settings):
    """Yields each exchange's line number, and whether its reply came whole or had a call."""
    playing = {}

    async def answer(request):
        kind = "text/event-stream" if playing["stream"] else "application/json"
        return web.Response(text=playing["response"], content_type=kind)

    async with listen([web.post("/{path:.*}", answer)]) as url:
        with start_proxy(f'[models.recorded]\nurl = "{url}"\n{settings}') as proxy:
            async with aiohttp.ClientSession(proxy.url) as http:
                for number, exchange in enumerate(exchanges, 1):
                    playing.update(exchange)
                    path = f"/models/recorded/v1/{ROUTES[exchange['api']]}"
                    async with http.post(path, json=exchange["request"]) as response:
                        text = await response.text()
                    yield number, response.status, text == exchange["response"], _CALL.search(text)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    with parser.parse_args().file.open(encoding="utf-8") as lines:
        exchanges = [json.loads(line) for line in lines]

    results = [result async for result in play(exchanges, "")]
    print(f"By default, of {len(results)} replies:")
    print(f"  {sum(same for _, _, same, _ in results)} came through byte for byte")
    print(f"  changed, by line: {[number for number, _, same, _ in results if not same]}")
    print(f"  without calls, by line: {[number for number, *_, call in results if not call]}")
    results = [result async for result in play(exchanges, DENY_ALL)]
    print("With every call denied:")
    print(f"  {sum(bool(call) for *_, call in results)} replies had a call")
    for status in sorted({status for _, status, *_ in results}):
        print(f"  {sum(status == found for _, found, *_ in results)} had status {status}")


if __name__ == "__main__":
    uvloop.run(main())
