"""Announces a held call. The message has none of its arguments, and carries no authority."""

import asyncio
import html
from datetime import UTC, datetime

import aiohttp
import msgspec

from reviewer_proxy.core.approvals import ApprovalRequest
from reviewer_proxy.core.log import get_logger
from reviewer_proxy.core.record import Review

_PAUSES = (0, 1, 4)


class Webhook(msgspec.Struct, frozen=True):
    client: aiohttp.ClientSession
    url: str
    tenant: str
    admin_url: str

    async def announce(self, review: Review, request: ApprovalRequest) -> None:
        page = f"{self.admin_url}/console/reviews/{review.id}"
        # Chat services show `text`, and would take the marks in an agent's words for their own.
        tool = html.escape(" ".join(review.tool.replace("`", "'").split()), quote=False)
        question = html.escape(request.question, quote=False)
        body = {
            "event": "call.held",
            "text": f"A call to `{tool}` waits for a person. {question} {page}",
            "review_id": review.id,
            "tenant": self.tenant,
            "backend": review.backend,
            "tool": review.tool,
            "question": request.question,
            "expires_at": datetime.fromtimestamp(request.until, UTC).isoformat(timespec="seconds"),
            "url": page,
        }
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            if not (cause := await self._post(msgspec.json.encode(body))):
                return
        get_logger().warning("webhook not delivered", id=review.id, cause=cause)

    async def _post(self, body: bytes) -> str:
        """Returns why it failed, without the URL, which is often a secret."""
        try:
            async with self.client.post(
                self.url,
                data=body,
                headers={"Content-Type": "application/json"},
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(10),
            ) as response:
                return "" if response.status < 300 else f"HTTP {response.status}"
        except (aiohttp.ClientError, TimeoutError) as error:
            return type(error).__name__
