import asyncio
import gzip

import aiohttp
import pytest
from aiohttp import web

from tests.client import LIMIT_RULE, eventually, tool, user
from tests.servers import verdict

JSON = {"Content-Type": "application/json"}


async def test_an_approved_call_and_its_response_pass_unchanged(start, backend):
    headers = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Content-Type", "x/y")]
    backend.reply = lambda _: web.Response(status=201, body=b"\x00made", headers=headers)
    proxy = await start(LIMIT_RULE, url=f"{backend.url}/api/v2/")
    body = b'{ "amount" : 5.0,\n"big": 123456789012345678901234567890 }'

    reply = await proxy.send(
        "PATCH",
        "/tools/shop/refund?q=a%2Fb&x=%7E",
        "s",
        JSON | {"Authorization": "Bearer k", "X-Reviewer-Review-Id": "forged"},
        data=body,
    )

    [sent] = backend.received
    assert (sent.method, sent.target, sent.body) == ("PATCH", "/api/v2/refund?q=a%2Fb&x=%7E", body)
    assert sent.headers["Authorization"] == "Bearer k"
    assert sent.headers.getall("X-Reviewer-Review-Id") == [reply.id]
    assert "X-Reviewer-Session" not in sent.headers
    assert (reply.status, reply.body, reply.headers["Content-Type"]) == (201, b"\x00made", "x/y")
    assert reply.headers.getall("Set-Cookie") == ["a=1", "b=2"]
    assert (await proxy.record(reply.id))["reviewer"] == "checks only"


async def test_a_denied_call_gets_a_problem_that_does_not_quote_it(start, backend):
    reply = await (await start(LIMIT_RULE)).call("refund", amount=98765)
    assert (reply.status, reply.headers["Content-Type"]) == (403, "application/problem+json")
    assert reply.json["decision"] == "deny"
    assert "need a manager" in reply.detail
    assert "98765" not in reply.detail
    assert not backend.received


@pytest.mark.parametrize("method", ["GET", "HEAD", "PUT", "DELETE", "OPTIONS"])
async def test_every_method_is_relayed(start, backend, method):
    reply = await (await start()).send(method, "/tools/shop/orders/7")
    assert reply.status == 200
    assert reply.headers["Content-Length"] == "12"
    assert [(sent.method, sent.target) for sent in backend.received] == [(method, "/orders/7")]


async def test_uploads_and_compressed_bodies_keep_their_bytes(start, backend):
    packed = gzip.compress(b'{"amount": 5}')
    backend.reply = lambda _: web.Response(body=packed, headers={"Content-Encoding": "gzip"})
    proxy = await start(LIMIT_RULE)
    form = aiohttp.FormData({"amount": "5"})
    form.add_field("receipt", b"\xff\xd8", filename="r.jpg")

    replies = [
        await proxy.send("PUT", "/tools/shop/files/a.png", data=b"\x89PNG\xff"),
        await proxy.send(
            "POST", "/tools/shop/refund", headers=JSON | {"Content-Encoding": "gzip"}, data=packed
        ),
        await proxy.send("POST", "/tools/shop/refund", data=form),
    ]

    assert [(reply.status, reply.body) for reply in replies] == [(200, packed)] * 3
    assert [sent.body for sent in backend.received[:2]] == [b"\x89PNG\xff", packed]


async def test_a_response_streams_as_it_is_produced(start, backend):
    first_arrived = asyncio.Event()

    async def stream(_):
        response = web.StreamResponse()
        await response.prepare(backend.request)
        await response.write(b"first")
        await first_arrived.wait()
        await response.write(b"second")
        return response

    backend.reply = stream
    proxy = await start()
    async with asyncio.timeout(5), proxy.http.get(f"{proxy.url}/tools/shop/feed") as response:
        assert await response.content.readexactly(5) == b"first"
        first_arrived.set()
        assert await response.read() == b"second"


async def test_a_response_that_breaks_off_is_not_passed_off_as_whole(start, backend):
    async def half(_):
        response = web.StreamResponse()
        await response.prepare(backend.request)
        await response.write(b"half")
        await asyncio.sleep(0.05)
        backend.request.transport.abort()
        return response

    backend.reply = half
    with pytest.raises(aiohttp.ClientPayloadError):
        await (await start()).send("GET", "/tools/shop/feed")


@pytest.mark.parametrize("method", ["PUT", "DELETE", "POST"])
async def test_a_call_is_never_sent_twice(start, backend, method):
    proxy = await start()
    await proxy.call("warm")

    def hang_up(_):
        backend.request.transport.abort()
        return {}

    backend.reply = hang_up
    reply = await proxy.send(method, "/tools/shop/orders/7")
    assert (reply.status, len(backend.received)) == (502, 2)
    assert "may have run" in reply.detail
    assert (await proxy.record(reply.id))["results"][0]["outcome"]["state"] == "unknown"


async def test_a_backend_that_is_down_or_slow_is_named(start, backend):
    backend.reply = lambda _: asyncio.sleep(30)
    proxy = await start(shop="timeout = 0.1")
    assert (await proxy.call("refund")).status == 504
    await backend.stop()
    down = await proxy.call("refund")
    assert down.status == 502
    assert "`shop` cannot be reached. The call did not run" in down.detail


async def test_redirects_are_not_followed_and_cookies_are_not_kept(start, backend, model):
    headers = {"Location": model.url, "Set-Cookie": "who=alice"}
    backend.reply = lambda _: web.Response(status=307, headers=headers)
    proxy = await start(url=f"http://localhost:{backend.port}")
    assert [(await proxy.call("a")).status for _ in range(2)] == [307, 307]
    assert not model.received
    assert "Cookie" not in backend.received[1].headers


async def test_nothing_runs_before_its_verdict_or_after_the_agent_hangs_up(start, backend, model):
    cancelled = asyncio.Event()

    async def think(_):
        try:
            await asyncio.sleep(30)
        finally:
            cancelled.set()

    async def asked():
        return model.received

    model.reply = think
    proxy = await start(model.settings())
    pending = asyncio.create_task(proxy.call("refund", amount=5))
    await eventually(asked)
    assert not backend.received
    pending.cancel()
    await asyncio.wait_for(cancelled.wait(), 5)
    assert not backend.received


@pytest.mark.parametrize("strategy", ["progressive", "select", "grade"])
async def test_a_changed_base_url_alone_works_under_every_strategy(start, backend, model, strategy):
    model.reply = lambda sent: verdict("revise" if b"everyone" in sent.body else "approve", "No.")
    proxy = await start(f'[review]\nstrategy = "{strategy}"\n{model.settings()}')
    assert (await proxy.call("refund", order_id="A98765")).status == 200
    assert [(await proxy.call("refund", to="everyone")).status for _ in range(5)] == [422] * 5
    assert len(backend.received) == 1
    assert "is no ground to reject" in model.prompt()[1]
    assert "A98765" not in model.prompt()[1]


async def test_a_sessions_tools_type_and_check_the_calls_that_they_name(start):
    proxy = await start()
    await proxy.supply("s", user("Show page two."), tools=[tool("orders", page="integer")])
    statuses = [
        (await proxy.send("GET", f"/tools/shop/{target}", "s")).status
        for target in ("orders?page=2&client=x", "orders?page=two", "another/path")
    ]
    assert statuses == [200, 422, 200]


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/tools/nowhere/refund", b"{}", 404, "Configured: shop"),
        ("/tools/shop/refund", b'{"amount": 5', 422, "JSON is not valid"),
        ("/tools/shop/refund", b'{"amount": 1e999}', 422, "out of range"),
        ("/tools/shop/refund", b"[" * 9000 + b"]" * 9000, 422, "nested more than 200"),
        ("/tools/shop/refund", b" " * 50_001, 413, "max_body_bytes"),
        ("/v1/review", b'{"messages": ' + b"[" * 40_000, 400, "nested"),
        ("/v1/review", b"{", 400, "not valid JSON"),
        ("/v1/review", b" " * 50_001, 413, "max_body_bytes"),
    ],
    ids=range(8),
)
async def test_bad_input_names_its_cause(start, backend, path, body, status, cause):
    proxy = await start(server="max_body_bytes = 50000")
    reply = await proxy.send("POST", path, headers=JSON, data=body)
    assert reply.status == status
    assert cause in reply.detail
    assert not backend.received


async def test_the_size_limit_holds_for_chunked_and_compressed_bodies(start, backend):
    async def pieces():
        for _ in range(60):
            yield b" " * 1000

    proxy = await start(server="max_body_bytes = 50000")
    packed = {"headers": {"Content-Encoding": "gzip"}, "data": gzip.compress(b" " * 10**7)}
    assert (await proxy.send("POST", "/tools/shop/a", data=pieces())).status == 413
    assert (await proxy.send("POST", "/tools/shop/a", **packed)).status == 413
    assert not backend.received


async def test_each_port_has_health_and_only_its_own_routes(start):
    proxy = await start()
    assert (await proxy.send("GET", "/healthz")).status == 200
    assert (await proxy.send("GET", "/healthz", admin=True)).status == 200
    assert (await proxy.send("GET", "/metrics")).status == 404
    assert (await proxy.send("POST", "/v1/labels", json={})).status == 404
    assert (await proxy.send("POST", "/tools/shop/a", admin=True)).status == 404
