"""An MCP server on the official SDK: stdio, or HTTP with a port as its argument."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

from mcp import types
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("shop", log_level="ERROR")
counted = []


@server.tool()
def refund(amount: float) -> str:
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        ledger.write(f"{amount:g}\n")
    return "paid"


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def get_order(order_id: str) -> dict[str, str]:
    if order_id == "none":
        raise ValueError("no such order")
    return {"status": "delivered"}


@server.tool()
def count() -> str:
    counted.append(1)
    return f"{len(counted)} {os.getpid()} {os.environ.get('REVIEW_KEY')}"


@server.tool()
def crash() -> str:
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(30)"])
    os._exit(3)


@server.tool()
async def slowly(ctx: Context) -> str:
    for step in (1, 2):
        await ctx.report_progress(step, 2)
        await asyncio.sleep(0.05)
    return "done"


@server.tool()
async def grow(ctx: Context) -> str:
    server.add_tool(lambda: "new", name="novel")
    return "grown"


@server.tool()
async def confirm(ctx: Context) -> str | types.InputRequiredResult:
    """Asks the user, in the way of the client's era."""
    schema = {"type": "object", "properties": {"sure": {"type": "boolean"}}}
    if ctx.protocol_version != "2026-07-28":
        return (await ctx.session.elicit_form("Sure?", schema, ctx.request_id)).action
    if ctx.input_responses:
        return ctx.input_responses["sure"].action
    params = types.ElicitRequestFormParams(message="Sure?", requested_schema=schema)
    return types.InputRequiredResult(
        input_requests={"sure": types.ElicitRequest(params=params)}, request_state="asked"
    )


@server.resource("shop://hours")
def hours() -> str:
    return "9 to 5"


@server.prompt()
def greet() -> str:
    return "Hello."


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
