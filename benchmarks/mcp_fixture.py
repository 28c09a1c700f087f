"""An MCP server with the fixtures that the conformance suite calls.

python -m benchmarks.mcp_fixture PORT
"""

import asyncio
import base64
import sys
from typing import Annotated

from mcp import types
from mcp.server.mcpserver import Audio, Context, Image, MCPServer, UserMessage
from pydantic import Field

server = MCPServer("fixture", log_level="ERROR")
PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
IMAGE = Image(data=PIXEL, format="png")
NOTE = types.EmbeddedResource(
    resource=types.TextResourceContents(uri="test://note", mime_type="text/plain", text="A note.")
)
NAME = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
HELLO = [types.SamplingMessage(role="user", content=types.TextContent(text="Hello?"))]
ELICIT = types.ElicitRequest(
    params=types.ElicitRequestFormParams(message="Who?", requested_schema=NAME)
)
SAMPLE = types.CreateMessageRequest(
    params=types.CreateMessageRequestParams(messages=HELLO, max_tokens=9)
)
ROOTS = types.ListRootsRequest()


def add_constant(name, value):
    server.add_tool(lambda: value, name=f"test_{name}", description=name, structured_output=False)


def add_round_trip(name, **requests):
    async def ask(ctx: Context) -> str | types.InputRequiredResult:
        if requests.keys() <= (ctx.input_responses or {}).keys():
            return "state-ok"
        return types.InputRequiredResult(input_requests=requests, request_state="asked")

    server.add_tool(ask, name=f"test_input_required_result_{name}", description=name)


add_constant("simple_text", "Some text.")
add_constant("image_content", IMAGE)
add_constant("audio_content", Audio(data=b"RIFF", format="wav"))
add_constant("embedded_resource", NOTE)
add_constant("multiple_content_types", ["Some text.", IMAGE, NOTE])
add_round_trip("elicitation", user_name=ELICIT)
add_round_trip("sampling", capital_question=SAMPLE)
add_round_trip("list_roots", client_roots=ROOTS)
add_round_trip("request_state", confirm=ELICIT)
add_round_trip("tampered_state", confirm=ELICIT)
add_round_trip("multiple_inputs", user_name=ELICIT, greeting=SAMPLE, client_roots=ROOTS)


@server.tool(description="Fails.")
def test_error_tool_policy() -> str:
    raise ValueError("It failed.")


@server.tool(description="Mirrors an argument in a header.")
def test_custom_headers(
    region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})],
) -> str:
    return region


@server.tool(description="Reports progress.")
async def test_tool_with_progress(ctx: Context) -> str:
    for done in (0, 50, 100):
        await ctx.report_progress(done, 100)
        await asyncio.sleep(0.05)
    return "Done."


@server.tool(description="Logs.")
async def test_tool_with_logging(ctx: Context) -> str:
    for stage in ("started", "working", "finished"):
        await ctx.info(stage)
        await asyncio.sleep(0.05)
    return "Done."


@server.tool(description="Asks the client's model.")
async def test_sampling(prompt: str, ctx: Context) -> str:
    return str(
        await ctx.session.create_message(HELLO, max_tokens=9, related_request_id=ctx.request_id)
    )


@server.tool(description="Asks the user.")
async def test_elicitation(message: str, ctx: Context) -> str:
    return str(await ctx.session.elicit_form(message, NAME, ctx.request_id))


@server.tool(description="Announces a change of tools.")
async def test_trigger_tool_change(ctx: Context) -> str:
    await ctx.notify_tools_changed()
    return "Changed."


@server.prompt(description="A prompt.")
def test_simple_prompt() -> str:
    return "Hello."


@server.prompt(description="A prompt with arguments.")
def test_prompt_with_arguments(arg1: str, arg2: str) -> str:
    return f"{arg1} {arg2}"


@server.prompt(description="A prompt with an image.")
def test_prompt_with_image() -> list[UserMessage]:
    return [UserMessage(IMAGE.to_image_content()), UserMessage("What is this?")]


server.resource("test://static-text", name="text", description="Text.")(lambda: "Some text.")
server.resource("test://static-binary", name="binary", description="Bytes.")(lambda: PIXEL)
server.resource("test://template/{id}/data", name="data", description="By id.")(lambda id: id)

if __name__ == "__main__":
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
