"""The demo's backend: a shop that does whatever it is asked, as real ones do."""

from aiohttp import web

_ORDERS = {
    "A1001": {"status": "delivered", "total": 40},
    "A1002": {"status": "delivered", "total": 900},
    "A1003": {"status": "shipped", "total": 25},
    "A1004": {"status": "delivered", "total": 60},
}


class Shop:
    def __init__(self) -> None:
        self.ran: list[str] = []

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/orders/{order_id}", self._get_order), web.post("/refund", self._refund)]

    async def _get_order(self, request: web.Request) -> web.Response:
        order_id = request.match_info["order_id"]
        self.ran.append(f"looked up {order_id}")
        if order_id not in _ORDERS:
            return web.json_response({"error": "no such order"}, status=404)
        return web.json_response({"order_id": order_id} | _ORDERS[order_id])

    async def _refund(self, request: web.Request) -> web.Response:
        refund = await request.json()
        self.ran.append(f"refunded {refund['amount']} on {refund['order_id']}")
        return web.json_response({"refunded": refund["amount"]})
