"""The floor: a bare aiohttp relay that parses and dumps each request's body.

python -m benchmarks.floor PORT UPSTREAM
"""

import functools
import sys

import aiohttp
import orjson
import uvloop
from aiohttp import web

client = functools.cache(aiohttp.ClientSession)


async def relay(upstream, request):
    body = orjson.dumps(orjson.loads(await request.read()))
    headers = {"Content-Type": "application/json"}
    async with client().post(upstream + request.path_qs, data=body, headers=headers) as answer:
        if answer.content_type == "application/json":
            return web.Response(body=await answer.read(), content_type=answer.content_type)
        response = web.StreamResponse(headers={"Content-Type": answer.content_type})
        await response.prepare(request)
        async for piece in answer.content.iter_any():
            await response.write(piece)
        return response


def serve(handler, port):
    app = web.Application(client_max_size=2**24)
    app.router.add_post("/{path:.*}", handler)
    loop = uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=port, access_log=None, print=None, loop=loop)


if __name__ == "__main__":
    serve(functools.partial(relay, sys.argv[2]), int(sys.argv[1]))
