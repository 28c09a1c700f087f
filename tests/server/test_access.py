"""Keys, tenants, web pages and limits."""

import asyncio
import hashlib
import socket
import ssl
import subprocess
import tomllib

import openai
import pytest
from aiohttp import web

from reviewer_proxy.core.errors import SetupError
from tests.client import LIMIT_RULE, call, eventually, tool, user
from tests.commands import run
from tests.engine.test_human_approval import allow
from tests.provider import calling
from tests.sdk_agents import ChatAgent, MessagesAgent

both_stores = pytest.mark.both_stores


def key(name, *settings):
    """Its secret is `key-NAME`."""
    digest = hashlib.sha256(f"key-{name}".encode()).hexdigest()
    return "\n".join([f'[keys.{name}]\nsha256 = "{digest}"', *settings, ""])


def refund(proxy, name, session=None, headers=(), **arguments):
    headers = {"X-Reviewer-Key": f"key-{name}", **dict(headers)}
    return proxy.send("POST", "/tools/shop/refund", session, headers, json=arguments)


TENANTS = "".join(
    key(name, f'tenant = "{name}"') + key(f"{name}-admin", f'tenant = "{name}"', 'role = "admin"')
    for name in ("acme", "zeta")
)


@pytest.mark.parametrize("setting", ["host", "admin_host"])
async def test_listening_beyond_loopback_needs_keys(start, setting):
    with pytest.raises(SetupError, match=f"server.{setting} is beyond loopback"):
        await start(server=f'{setting} = "0.0.0.0"')


async def test_each_role_can_do_only_its_own_work(start, backend):
    roles = {
        name: key(name, f'role = "{name}"') for name in ("agent", "admin", "annotator", "metrics")
    }
    proxy = await start("".join(roles.values()))
    calls = [(await refund(proxy, name)).status for name in (*roles, "unknown")]
    assert (calls, len(backend.received)) == ([200, 401, 401, 401, 401], 1)
    for path, expected in (
        ("/v1/reviews", [403, 200, 403, 403]),
        ("/v1/queue", [403, 200, 200, 403]),
        ("/metrics", [403, 200, 403, 200]),
    ):
        assert [(await proxy.admin("GET", path, key=f"key-{n}")).status for n in roles] == expected
        assert (await proxy.send("GET", path, admin=True)).status == 401
        assert (
            await proxy.admin("GET", path)
        ).status == 401  # An admin's key ends the store's own.
    assert await proxy.is_ready()


@pytest.mark.parametrize(
    ("agent", "header"), [(ChatAgent, "Authorization"), (MessagesAgent, "X-Api-Key")]
)
async def test_an_unchanged_sdk_sends_the_key_and_the_proxy_holds_the_providers(
    start_models, provider, monkeypatch, agent, header
):
    monkeypatch.setenv("PROVIDER_KEY", "real")
    provider.script = [calling("refund", amount=5)]
    proxy = await start_models(
        key("bot"), models=f'credentials = {{ {header} = "x ${{PROVIDER_KEY}}" }}'
    )
    assert (await agent(proxy.models_url, True, api_key="key-bot").say("Go.")).calls
    [sent] = provider.received
    assert sent.headers.getall(header) == ["x real"]
    assert "key-bot" not in str(sent.headers)
    with pytest.raises(openai.AuthenticationError):
        await ChatAgent(proxy.models_url, False).say("Go.")


async def test_the_key_reaches_no_backend_and_the_agents_own_credential_does(start, backend):
    proxy = await start(key("bot"))
    await refund(proxy, "bot", headers={"Authorization": "Bearer theirs", "X-Api-Key": "key-bot"})
    [sent] = backend.received
    assert (sent.headers["Authorization"], "key-bot" in str(sent.headers)) == (
        "Bearer theirs",
        False,
    )


async def test_a_key_keeps_to_its_upstreams_and_its_user(start_models, backend):
    proxy = await start_models(
        key("bot", 'upstreams = ["m"]') + key("ann", 'user = "ann"') + key("bob", 'user = "bob"')
    )
    headers = {"X-Reviewer-Key": "key-bot"}
    executed = await proxy.send(
        "POST", "/v1/execute", None, headers, json={"tool_calls": [call("a")]}
    )
    assert (executed.status, (await refund(proxy, "bot")).status, backend.received) == (
        403,
        403,
        [],
    )

    assert (await refund(proxy, "ann", "s")).status == 200
    assert (await refund(proxy, "ann", headers={"X-Reviewer-User": "bob"})).status == 403
    assert (await refund(proxy, "bob", "s")).status == 400
    body, headers = {"messages": [user("Hi.")]}, {"X-Reviewer-Key": "key-bob"}
    assert (await proxy.send("PUT", "/v1/sessions/s", None, headers, json=body)).status == 400


async def test_a_hook_that_is_turned_away_blocks_the_tool(start):
    reply = await (await start(key("bot"))).send("POST", "/v1/hooks/codex", json={"tool_name": "a"})
    assert (reply.status, reply.json["hookSpecificOutput"]["permissionDecision"]) == (200, "deny")


@both_stores
async def test_nothing_crosses_tenants(start, model):
    proxy = await start(
        model.settings() + TENANTS + key("scraper", 'role = "metrics"') + LIMIT_RULE
    )
    body = {"messages": [user("PRIVATE")], "tools": [tool("refund", amount="number")]}
    for name in ("acme", "zeta"):
        headers = {"X-Reviewer-Key": f"key-{name}"}
        await proxy.send("PUT", f"/v1/sessions/{name}", None, headers, json=body)
    await refund(proxy, "zeta", "acme", amount=5)
    assert "PRIVATE" not in model.prompt()[1]

    blocked = await refund(proxy, "acme", "acme", amount=900)
    path = f"/v1/reviews/{blocked.id}"
    assert (await proxy.admin("GET", path, key="key-zeta-admin")).status == 404
    assert (await proxy.admin("POST", f"{path}/allow", key="key-zeta-admin")).status == 404
    assert (await proxy.admin("POST", f"{path}/allow", key="key-acme-admin")).status == 200
    assert (await refund(proxy, "zeta", "acme", amount=900)).status == 403
    assert (await refund(proxy, "acme", "acme", amount=900)).status == 200

    # The same tools, parsed once, must still be stored for each.
    own = await refund(proxy, "zeta", "zeta", amount=6)
    for reply, name in ((blocked, "acme"), (own, "zeta")):
        record = await proxy.admin("GET", f"/v1/reviews/{reply.id}", key=f"key-{name}-admin")
        assert record.json["tools"] == body["tools"]
    assert (await proxy.admin("GET", "/metrics", key="key-acme-admin")).status == 403
    scraped = (await proxy.admin("GET", "/metrics", key="key-scraper")).body.decode()
    assert (
        'reviewer_proxy_false_block_rate{mode="enforce",source="human",tenant="acme"} 1' in scraped
    )


async def test_a_command_works_on_one_tenant(start, write_config):
    proxy = await start(TENANTS)
    await refund(proxy, "acme", headers={"X-Reviewer-User": "ann"})
    await proxy.stop()
    erase = ("erase", "ann", "--config", write_config(TENANTS), "--tenant")
    assert "Erased 0 reviews" in (await run(*erase, "zeta"))[1]
    assert "Erased 1 reviews" in (await run(*erase, "Acme"))[1]
    assert "there are: acme, default, zeta" in (await run(*erase, "acne"))[2]


async def test_the_commands_make_keys_that_work(start, write_config):
    _, settings, said = await run("key", "bot")
    assert said.split()[-1] not in settings
    assert tomllib.loads(settings)["keys"]["bot"]["role"] == "agent"
    proxy = await start(settings + LIMIT_RULE)
    headers = {"Authorization": f"Bearer {said.split()[-1]}"}
    blocked = await proxy.send("POST", "/tools/shop/refund", None, headers, json={"amount": 900})
    admin_key = (await run("console", "--config", write_config(settings)))[1].split()[-1]
    assert (await allow(proxy, blocked.id, key=admin_key)).status == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://page.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.test"},
        {"Host": "localhost.rebound.test:8400"},
    ],
    ids=str,
)
async def test_a_web_page_can_use_neither_port(start, backend, headers):
    proxy = await start()
    review_id = (await proxy.review(call("look")))["id"]
    label = {"review_id": review_id, "correct": "true"}
    refused = [
        await proxy.send("GET", "/tools/shop/wipe", headers=headers),
        await proxy.send("POST", "/v1/labels", headers=headers, admin=True, json=label),
        await proxy.send("POST", "/console/labels", headers=headers, admin=True, data=label),
        await proxy.send(
            "POST", "/console/sign-in", headers=headers, admin=True, data={"name": "x"}
        ),
    ]
    if "Host" in headers:
        refused.append(await proxy.send("GET", "/console", headers=headers, admin=True))
    assert ({reply.status for reply in refused}, backend.received) == ({403}, [])
    assert await proxy.metric("refusals_total", status="403") == 1


async def test_a_host_or_an_origin_can_be_allowed(start):
    proxy = await start(
        server='allowed_hosts = ["Proxy.Test"]\nallowed_origins = ["http://page.test/"]'
    )
    for headers in ({"Host": "proxy.test:1"}, {"Host": "[::1]:1"}, {"Origin": "http://page.test"}):
        assert (await proxy.send("GET", "/tools/shop/look", headers=headers)).status == 200


async def test_a_key_past_its_rate_is_refused_and_others_are_not(start, backend):
    proxy = await start(key("slow", "requests_per_minute = 2") + key("other"))
    *_, last = replies = [await refund(proxy, "slow", n=n) for n in range(3)]
    assert [reply.status for reply in replies] == [200, 200, 429]
    assert ("requests_per_minute is 2" in last.detail, last.headers["Retry-After"]) == (True, "30")
    assert (await refund(proxy, "other")).status == 200


@pytest.mark.parametrize("limit", ["concurrency = 1", "bytes_in_flight = 1500"])
async def test_a_place_is_free_again_once_its_call_ends(start, backend, limit):
    done = asyncio.Event()
    backend.reply = lambda _: done.wait()
    proxy = await start(f"[limits]\n{limit}")
    first = asyncio.create_task(proxy.call("refund", note="x" * 1000))
    await eventually(lambda: asyncio.sleep(0, backend.received))
    refused = await proxy.call("refund", note="y" * 1000)
    assert (refused.status, limit.split()[0] in refused.detail) == (429, True)
    done.set()
    assert [(await first).status, (await proxy.call("refund", note="z" * 1000)).status] == [
        200,
        200,
    ]


@pytest.mark.parametrize(
    ("sent", "answer"),
    [(b"Content-Len", b""), (b"Content-Length: 9\r\n\r\n{", b"HTTP/1.1 408")],
    ids=["head", "body"],
)
async def test_a_slow_client_is_dropped(start, backend, sent, answer):
    proxy = await start(server="client_seconds = 0.2")
    reader, writer = await asyncio.open_connection("127.0.0.1", proxy.url.rpartition(":")[2])
    writer.write(b"POST /tools/shop/refund HTTP/1.1\r\nHost: localhost\r\n" + sent)
    async with asyncio.timeout(5):
        assert (await reader.read(12), backend.received) == (answer, [])
    writer.close()


async def test_both_ports_speak_tls(start, tmp_path):
    made = "req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN=proxy"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        ["openssl", *made.split(), *names], cwd=tmp_path, check=True, capture_output=True
    )
    proxy = await start(server='tls_cert = "cert.pem"\ntls_key = "key.pem"')
    trusting = ssl.create_default_context(cafile=tmp_path / "cert.pem")
    assert proxy.url.startswith("https://")
    assert (await proxy.send("GET", "/tools/shop/look", ssl=trusting)).status == 200
    assert (await proxy.send("GET", "/console", admin=True, ssl=trusting)).status == 200


async def test_the_trace_context_reaches_the_backend_the_model_and_the_log(
    start, backend, model, logs
):
    context = f"00-{'a' * 32}-{'b' * 16}-01"
    proxy = await start(model.settings())
    await proxy.send("POST", "/tools/shop/refund", headers={"traceparent": context})
    await proxy.call("refund", amount=1)
    for server in (backend, model):
        assert [sent.headers.get("traceparent") for sent in server.received] == [context, None]
    assert [e.get("traceparent") for e in logs if e["event"] == "review"] == [context, None]


async def test_revoking_the_last_key_opens_no_port(start):
    proxy = await start(key("bot"))
    await proxy.running.configure(proxy.running.config.model_copy(update={"keys": {}}))
    assert (await refund(proxy, "bot")).status == 401
    assert (await proxy.send("GET", "/v1/reviews", admin=True)).status == 401


@pytest.mark.skipif(
    not hasattr(socket, "TCP_USER_TIMEOUT"), reason="only Linux drops such a client"
)
async def test_a_client_that_stops_reading_is_dropped(start, backend):
    async def endless(_):
        response = web.StreamResponse()
        await response.prepare(backend.request)
        try:
            while True:
                await response.write(b"x" * 2**16)
        finally:
            released.set()

    backend.reply, released = endless, asyncio.Event()
    proxy = await start(server="client_seconds = 0.5")
    with socket.create_connection(("127.0.0.1", int(proxy.url.rpartition(":")[2]))) as client:
        client.sendall(b"GET /tools/shop/look HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await asyncio.wait_for(released.wait(), 10)
