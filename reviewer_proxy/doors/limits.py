"""What one key may take of a process: requests a minute, requests at once, and memory."""

import math
import time

from aiohttp import web

from reviewer_proxy.config.serving import Limits


class Meter:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.requests = self.bytes = 0
        self._allowance = math.inf
        self._checked = time.monotonic()

    def enter(self) -> None:
        """The caller takes one from `requests` when it is done."""
        now, rate = time.monotonic(), self.limits.requests_per_minute
        self._allowance = min(rate, self._allowance + (now - self._checked) * rate / 60)
        self._checked = now
        if self._allowance < 1:
            raise _busy(f"requests_per_minute is {rate}", (1 - self._allowance) * 60 / rate)
        if self.requests >= self.limits.concurrency:
            raise _busy(f"concurrency is {self.limits.concurrency}")
        self._allowance -= 1
        self.requests += 1

    def hold(self, size: int) -> None:
        """The caller takes it from `bytes` when it is done."""
        if self.bytes + size > self.limits.bytes_in_flight:
            raise _busy(f"bytes_in_flight is {self.limits.bytes_in_flight}")
        self.bytes += size


def _busy(limit: str, seconds: float = 1) -> web.HTTPError:
    text = f"The request is past a limit, and nothing ran: {limit}. Try again shortly."
    return web.HTTPTooManyRequests(text=text, headers={"Retry-After": str(math.ceil(seconds))})
