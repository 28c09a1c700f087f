"""FastMCP's proxy with one reused client, and no review. Run it with a Python that has fastmcp.

python benchmarks/fastmcp_proxy.py PORT UPSTREAM
"""

import asyncio
import sys

from fastmcp import Client
from fastmcp.server.providers.proxy import FastMCPProxy


async def main(port, upstream):
    async with Client(upstream) as client:
        proxy = FastMCPProxy(client_factory=lambda: client)
        await proxy.run_http_async(
            host="127.0.0.1",
            port=int(port),
            show_banner=False,
            log_level="error",
            json_response=True,
        )


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
