"""Proxies that share a store, each a process that can be killed and started again."""

import asyncio
import contextlib
import subprocess

import aiohttp

from benchmarks.processes import MODULE, free_port


class Replica:
    def __init__(self, folder, settings, client):
        port, admin_port = free_port(), free_port()
        self.url, self.admin = (f"http://127.0.0.1:{each}" for each in (port, admin_port))
        self._config, self._log = folder / f"{port}.toml", folder / f"{port}.log"
        self._config.write_text(f"[server]\nport = {port}\nadmin_port = {admin_port}\n{settings}")
        self._client = client

    async def start(self):
        command = (*MODULE, "reviewer_proxy", "serve", "--config", self._config)
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        while self.process.poll() is None:
            with contextlib.suppress(aiohttp.ClientError):
                async with self._client.get(f"{self.admin}/healthz"):
                    return
            await asyncio.sleep(0.05)
        raise SystemExit(self._log.read_text()[-2000:])

    async def kill(self):
        self.process.kill()
        await asyncio.to_thread(self.process.wait)

    async def stop(self):
        self.process.terminate()
        await asyncio.to_thread(self.process.wait)


@contextlib.asynccontextmanager
async def running(count, folder, settings, client):
    async with contextlib.AsyncExitStack() as stack:
        replicas = []
        for _ in range(count):
            replicas.append(replica := Replica(folder, settings, client))
            stack.push_async_callback(replica.stop)
            await replica.start()
        yield replicas


def open_client():
    connector = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(60))
