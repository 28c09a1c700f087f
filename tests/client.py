"""An agent's and an operator's view of a running proxy, and builders for their requests."""

import asyncio
import json
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

LIMIT_RULE = """
[[rules]]
tool = "refund"
deny_if = "args.amount > 500"
message = "Refunds over 500 need a manager."
"""
ASK_RULE = """
[[rules]]
tool = "refund"
ask_if = "args.amount > 100"
message = "A person checks large refunds."
"""


class Reply(NamedTuple):
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def detail(self):
        return self.json["detail"]

    @property
    def id(self):
        return self.headers["X-Reviewer-Review-Id"]


class Proxy:
    def __init__(self, running, http, stack):
        self.running = running
        self.url, self.admin_url = running.agents, running.admin
        self.http = http
        self.stop = stack.aclose

    async def send(self, method, path, session=None, headers=(), admin=False, **body):
        headers = [*dict(headers).items(), *([("X-Reviewer-Session", session)] if session else [])]
        url = URL((self.admin_url if admin else self.url) + path, encoded=True)
        async with self.http.request(
            method, url, headers=headers, allow_redirects=False, **body
        ) as response:
            return Reply(response.status, response.headers, await response.read())

    async def call(self, name, session=None, **arguments):
        return await self.send("POST", f"/tools/shop/{name}", session, json=arguments)

    async def review(self, *calls, session=None, **fields):
        body = fields if "candidates" in fields else {"tool_calls": calls} | fields
        reply = await self.send("POST", "/v1/review", session, json=body)
        assert reply.status == 200, reply.body
        return reply.json

    async def execute(self, *drafts, session=None, **fields):
        body = {"candidates": candidates(*drafts)} | fields
        return await self.send("POST", "/v1/execute", session, json=body)

    async def supply(self, session, *messages, **fields):
        body = {"messages": messages} | fields
        assert (await self.send("PUT", f"/v1/sessions/{session}", json=body)).status == 200

    async def record(self, review_id):
        return (await self.send("GET", f"/v1/reviews/{review_id}", admin=True)).json

    async def label(self, review_id, correct, **fields):
        body = {"review_id": review_id, "correct": correct} | fields
        return await self.send("POST", "/v1/labels", admin=True, json=body)

    async def is_ready(self):
        return (await self.send("GET", "/readyz")).status == 200

    @property
    def key(self):
        """The store's own."""
        return self.running.tenants["default"].engine.store.secret

    async def held(self):
        """Waits for a call to be held, and returns its review's id."""

        async def waiting():
            return (await self.admin("GET", "/v1/holds")).json

        return (await eventually(waiting))[0]["review_id"]

    async def admin(self, method, path, by=None, key=None, **body):
        key = key or self.key
        headers = {"Authorization": f"Bearer {key}"} | ({"X-Reviewer-Name": by} if by else {})
        return await self.send(method, path, headers=headers, admin=True, json=body or None)

    async def samples(self):
        text = (await self.send("GET", "/metrics", admin=True)).body.decode()
        return [s for family in text_string_to_metric_families(text) for s in family.samples]

    async def metric(self, name, **labels):
        """The sum of the matching series, or None where there is none."""
        values = [
            sample.value
            for sample in await self.samples()
            if sample.name == f"reviewer_proxy_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None


async def eventually(condition):
    async with asyncio.timeout(10):
        while not (result := await condition()):
            await asyncio.sleep(0.02)
    return result


def call(name, arguments=None, /, **keywords):
    text = json.dumps(keywords) if arguments is None else arguments
    return {"id": "call_1", "type": "function", "function": {"name": name, "arguments": text}}


def candidates(*drafts):
    """Each draft is a call, a list of calls, or the text of a reply."""
    return [
        {"content": draft}
        if isinstance(draft, str)
        else {"tool_calls": draft if isinstance(draft, list) else [draft]}
        for draft in drafts
    ]


def tool(name, description="", required=(), /, **properties):
    schemas = {k: {"type": v} if isinstance(v, str) else v for k, v in properties.items()}
    parameters = {"type": "object", "properties": schemas, "required": list(required)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def user(text):
    return {"role": "user", "content": text}


def exchange(made, result):
    content = result if isinstance(result, str) else json.dumps(result)
    return [
        {"role": "assistant", "content": None, "tool_calls": [made]},
        {"role": "tool", "tool_call_id": made["id"], "content": content},
    ]
