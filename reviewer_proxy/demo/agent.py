"""The scripted agent, and the script's own labels on its calls."""

from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp

from reviewer_proxy.app.proxy import Proxy
from reviewer_proxy.demo.script import Move
from reviewer_proxy.upstream.backends import REVIEW_ID_HEADER, SESSION_HEADER, USER_HEADER


class Agent(NamedTuple):
    proxy: Proxy
    client: aiohttp.ClientSession
    customer: int

    @property
    def session(self) -> str:
        return f"ticket-{self.customer}"

    async def hear(self, request: str) -> None:
        conversation = {"messages": [{"role": "user", "content": request}]}
        await self.client.put(f"{self.proxy.agents}/v1/sessions/{self.session}", json=conversation)

    async def make(self, move: Move) -> tuple[int, str]:
        """Returns the status, and the review's id."""
        if move.amount is None:
            method, path, body = "GET", f"/orders/{quote(move.order_id)}", None
        else:
            method, path, body = (
                "POST",
                "/refund",
                {"order_id": move.order_id, "amount": move.amount},
            )
        url = f"{self.proxy.agents}/tools/shop{path}"
        headers = {SESSION_HEADER: self.session, USER_HEADER: f"customer-{self.customer}"}
        async with self.client.request(method, url, json=body, headers=headers) as response:
            return response.status, response.headers[REVIEW_ID_HEADER]

    async def label(self, review_id: str, move: Move) -> None:
        await self.admin("/v1/labels", review_id=review_id, correct=move.right, source="dataset")

    async def admin(self, path: str, **body: Any) -> Any:
        method, url = "POST" if body else "GET", self.proxy.admin + path
        async with self.client.request(method, url, json=body or None) as response:
            response.raise_for_status()
            return await response.json()
