"""Holds many slow streams at a model proxy, and watches the proxy's memory.

python -m benchmarks.soak [--streams 1000] [--minutes 10]
"""

import argparse
import asyncio
import itertools
import random
import statistics
import time
from collections import Counter

import aiohttp
import uvloop

from benchmarks.model_traffic import PATHS, requests
from benchmarks.processes import start_proxy
from benchmarks.stand_ins import Provider, Reviewer

# Large, short conversations fill the proxy's caches early, so later growth is something else.
_CONVERSATION_BYTES = 40_000
_TURNS = 2
_STREAM_SECONDS = (10, 30)
# A stream counts as held while the provider has it open, so spares cover those being replaced.
_SPARE = 0.05
_MOST_MIB_A_MINUTE = 2
_LAST_EVENTS = {
    "chat": b"[DONE]",
    "responses": b"response.completed",
    "messages": b"message_stop",
}


class Streams:
    def __init__(self, client, url):
        self._client, self._url = client, url
        self.endings = Counter()

    async def keep_one_going(self, number):
        rng = random.Random(number)
        api = list(PATHS)[number % len(PATHS)]
        await asyncio.sleep(rng.uniform(0, _STREAM_SECONDS[0]))
        for conversation in itertools.count():
            name = f"{number}-{conversation}"
            headers = {"Content-Type": "application/json"}
            headers |= {"X-Reviewer-Session": name} if number % 2 else {}
            for body in itertools.islice(requests(api, True)(_CONVERSATION_BYTES, name), _TURNS):
                try:
                    ending = await self._stream(api, body, headers, rng.uniform(*_STREAM_SECONDS))
                except (aiohttp.ClientError, TimeoutError) as error:
                    ending = type(error).__name__
                    await asyncio.sleep(1)
                self.endings[ending] += 1

    async def _stream(self, api, body, headers, seconds):
        url = f"{self._url}/models/slow{PATHS[api]}?seconds={seconds:.2f}"
        async with self._client.post(url, data=body, headers=headers) as response:
            events = await response.read()
        is_whole = b'"name":"refund"' in events and _LAST_EVENTS[api] in events
        is_reviewed = "X-Reviewer-Review-Id" in response.headers
        return "a reviewed call" if is_whole and is_reviewed else f"{response.status} with no call"


async def watch(proxy, provider, streams, minutes):
    """Returns the minute and the MiB of each sample."""
    samples, began, spent = [], time.monotonic(), proxy.cpu_seconds()
    provider.least_streams = provider.streams
    print("minute  RSS MiB  files  held  ended")
    for second in range(minutes * 60 + 1):
        await asyncio.sleep(began + second - time.monotonic())
        samples.append((second / 60, proxy.process.memory_info().rss / 2**20))
        if second % 60 == 0:
            files, ended = proxy.process.num_fds(), streams.endings.total()
            counts = f"{files:5}  {provider.streams:4}  {ended:5}"
            print(f"{second // 60:6}  {samples[-1][1]:7.1f}  {counts}", flush=True)
    print(f"the proxy used {(proxy.cpu_seconds() - spent) / minutes / 60:.0%} of a core")
    return samples


async def soak(count, minutes):
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(120)
    async with (
        Provider() as provider,
        Reviewer() as reviewer,
        aiohttp.ClientSession(connector=connector, timeout=timeout) as client,
    ):
        with start_proxy(f'{reviewer.settings}[models.slow]\nurl = "{provider.url}"\n') as proxy:
            streams = Streams(client, proxy.url)
            numbers = range(round(count * (1 + _SPARE)))
            tasks = [asyncio.create_task(streams.keep_one_going(n)) for n in numbers]
            await asyncio.sleep(2 * _STREAM_SECONDS[0])  # Until all have begun.
            samples = await watch(proxy, provider, streams, minutes)
            least = provider.least_streams
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    slope = statistics.linear_regression(*zip(*samples[len(samples) // 2 :], strict=True)).slope
    print(f"least held at once: {least}, of {len(tasks)} clients")
    for ending, times in streams.endings.most_common():
        print(f"ended in {ending}: {times}")
    print(f"highest RSS: {max(mib for _, mib in samples):.1f} MiB")
    print(f"slope over the last half: {slope:+.2f} MiB a minute (limit {_MOST_MIB_A_MINUTE})")
    all_ended_well = set(streams.endings) == {"a reviewed call"}
    return least >= count and all_ended_well and slope <= _MOST_MIB_A_MINUTE


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--minutes", type=int, default=10)
    given = parser.parse_args()
    raise SystemExit(0 if uvloop.run(soak(given.streams, given.minutes)) else 1)
