"""The tool backend, the MCP server and the model provider behind every proxy that is timed.

python -m benchmarks.upstream PORT
"""

import asyncio
import sys

import orjson
from aiohttp import web

from benchmarks.floor import serve
from benchmarks.model_traffic import PATHS, reply
from benchmarks.workloads import REFUND

RESULT = orjson.dumps({"status": "accepted", "reference": "R-20394", "detail": "queued " * 20})
_PACE_SECONDS = 0.005


def answer_mcp(message):
    results = {
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
        "tools/list": {"tools": [{"name": "refund", "inputSchema": REFUND}]},
        "tools/call": {"content": [{"type": "text", "text": RESULT.decode()}]},
    }
    common = {"resultType": "complete", "ttlMs": 60_000, "cacheScope": "private"}
    answer = {"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]] | common}
    return web.Response(body=orjson.dumps(answer), content_type="application/json")


async def answer(request):
    body = await request.read()
    if request.path == "/mcp":
        return answer_mcp(orjson.loads(body))
    if request.path not in PATHS.values():
        return web.Response(body=RESULT, content_type="application/json")
    start = body.rindex(b"Refund A") + len("Refund ")
    order = body[start : start + 8].decode()
    if b'"stream":true' not in body and b'"stream": true' not in body:
        return web.Response(body=reply(request.path, order, False), content_type="application/json")

    # Paced text carries the time at which it left, so that a client can tell its delay.
    paced = "paced" in request.query
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for event in reply(request.path, order, True, paced):
        await response.write(event)
        await asyncio.sleep(_PACE_SECONDS if paced else 0)
    return response


if __name__ == "__main__":
    serve(answer, int(sys.argv[1]))
