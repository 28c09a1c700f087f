"""The MCP proxy against public servers, the conformance suite, and GitHub's tool definitions.

With Node.js 22 or later, and in FOLDER `npm install @modelcontextprotocol/server-filesystem
@modelcontextprotocol/server-everything @modelcontextprotocol/conformance@0.2.0-alpha.12`:

python -m benchmarks.mcp_interop FOLDER DATA/mcp-tools/github.json
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import aiohttp
from aiohttp import web
from mcp import Client, StdioServerParameters

from benchmarks import processes
from reviewer_proxy.server.listener import listen

NO_WRITES = '[[rules]]\ntool = "write_file"\ndeny_if = "true"\n'
# The "everything" server takes no address, so this keeps it on loopback.
LOOPBACK = """
const server = require("net").Server.prototype, listen = server.listen;
server.listen = function (port, ...rest) { return listen.call(this, port, "127.0.0.1", ...rest); };
"""


async def public_servers(programs, folder):
    files, everything = (str(programs / f"mcp-server-{n}") for n in ("filesystem", "everything"))
    (folder / "rules.toml").write_text(NO_WRITES)
    (folder / "loopback.cjs").write_text(LOOPBACK)
    (folder / "note.txt").write_text("hello")
    wrap = ["-m", "reviewer_proxy", "mcp", "--config", str(folder / "rules.toml"), "--"]
    port = processes.free_port()
    settings = f"[mcp.files]\ncommand = {json.dumps([files, str(folder)])}\n"
    settings += f"[mcp.stdio]\ncommand = {json.dumps([everything])}\n"
    settings += f'[mcp.http]\nurl = "http://127.0.0.1:{port}/mcp"\n{NO_WRITES}'
    on_http = ("node", "--require", folder / "loopback.cjs", everything, "streamableHttp")

    with processes.start(port, *on_http, PORT=str(port)), processes.start_proxy(settings) as proxy:
        for way, target in {
            "direct": StdioServerParameters(command=files, args=[str(folder)]),
            "proxy": f"{proxy.url}/mcp/files",
            "wrapper": StdioServerParameters(
                command=sys.executable, args=[*wrap, files, str(folder)]
            ),
        }.items():
            async with Client(target) as client:
                read = await client.call_tool("read_text_file", {"path": str(folder / "note.txt")})
                await client.call_tool("write_file", {"path": str(folder / way), "content": "x"})
            print(
                f"filesystem, {way}: read {read.content[0].text!r}, wrote {(folder / way).exists()}"
            )
        for way in ("stdio", "http"):
            async with Client(f"{proxy.url}/mcp/{way}") as client:
                total = await client.call_tool("get-sum", {"a": 2, "b": 3})
                prompts = (await client.list_prompts()).prompts
                print(f"everything, {way}: {total.content[0].text!r}, {len(prompts)} prompts")


def conformance(programs):
    def passed(url, era):
        command = [programs / "conformance", "server", "--url", url, "--requirements", era]
        with tempfile.TemporaryDirectory() as scratch:
            output = subprocess.run(command, cwd=scratch, capture_output=True, text=True).stdout
        return set(re.findall(r"✓ (\S+): [1-9]\d* passed", output))

    port = processes.free_port()
    with (
        processes.start(port, *processes.MODULE, "benchmarks.mcp_fixture", port) as server,
        processes.start_proxy(f'[mcp.fixture]\nurl = "{server.url}/mcp"') as proxy,
    ):
        for era in ("2025-11-25", "2026-07-28"):
            direct, through = (
                passed(f"{server.url}/mcp", era),
                passed(f"{proxy.url}/mcp/fixture", era),
            )
            print(f"{era}: {len(direct)} scenarios pass directly; lost: {sorted(direct - through)}")


def example(schema):
    """A least value that fits."""
    schema = schema.get("oneOf", schema.get("anyOf", [schema]))[0]
    kind = schema.get("type", "string")
    values = {
        "object": lambda: {n: example(schema["properties"][n]) for n in schema.get("required", ())},
        "array": lambda: [example(schema.get("items", {}))] * schema.get("minItems", 0),
        "string": lambda: "x" * max(1, schema.get("minLength", 1)),
        "boolean": lambda: True,
    }
    if "enum" in schema:
        return schema["enum"][0]
    return values.get(
        kind if isinstance(kind, str) else kind[0], lambda: schema.get("minimum", 1)
    )()


async def definitions(path):
    tools = json.loads(path.read_text("utf-8"))

    async def answer(request):
        message = await request.json()
        result = {"tools": tools} if message["method"] == "tools/list" else {"content": []}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})

    async def is_rejected(name, arguments):
        body = {"id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        async with http.post("/mcp/github", json=body) as response:
            return "isError" in (await response.json())["result"]

    async with listen([web.post("/", answer)]) as url:
        with processes.start_proxy(f'[mcp.github]\nurl = "{url}/"') as proxy:
            async with aiohttp.ClientSession(proxy.url) as http:
                passed = caught = typed = 0
                for tool in tools:
                    fitting = example(tool["inputSchema"])
                    passed += not await is_rejected(tool["name"], fitting)
                    if names := tool["inputSchema"].get("properties"):
                        typed += 1
                        caught += await is_rejected(tool["name"], fitting | {min(names): [[None]]})
    print(f"{len(tools)} definitions: {passed} good calls passed, {caught} of {typed} bad caught")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("definitions", type=Path)
    options = parser.parse_args()
    programs = options.folder.absolute() / "node_modules" / ".bin"
    asyncio.run(definitions(options.definitions))
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(public_servers(programs, Path(folder).resolve()))
    conformance(programs)


if __name__ == "__main__":
    main()
