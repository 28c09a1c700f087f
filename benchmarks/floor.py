"""The floor: a bare aiohttp relay that parses and dumps each body. With no upstream, the backend.

python -m benchmarks.floor PORT [UPSTREAM]
"""

import sys

import aiohttp
import orjson
import uvloop
from aiohttp import web

RESULT = orjson.dumps({"status": "accepted", "reference": "R-20394", "detail": "queued " * 20})


async def application(upstream):
    client = aiohttp.ClientSession()

    async def answer(request):
        await request.read()
        return web.Response(body=RESULT, content_type="application/json")

    async def relay(request):
        body = orjson.dumps(orjson.loads(await request.read()))
        headers = {"Content-Type": "application/json"}
        async with client.post(upstream + request.path, data=body, headers=headers) as response:
            return web.Response(body=await response.read(), content_type="application/json")

    app = web.Application(client_max_size=2**24)
    app.router.add_post("/{path:.*}", relay if upstream else answer)
    app.on_cleanup.append(lambda _: client.close())
    return app


if __name__ == "__main__":
    port, *upstream = sys.argv[1:]
    web.run_app(
        application("".join(upstream)),
        host="127.0.0.1",
        port=int(port),
        access_log=None,
        print=None,
        loop=uvloop.new_event_loop(),
    )
