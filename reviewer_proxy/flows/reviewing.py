"""The reviewers as one bundle sets them up, and the switch from one bundle to the next."""

import asyncio
from collections.abc import Callable

import msgspec
import structlog

from reviewer_proxy.config import model
from reviewer_proxy.domain.caches import clear_caches
from reviewer_proxy.domain.calls import Call
from reviewer_proxy.knowledge.bundle import Bundle
from reviewer_proxy.knowledge.prompts import PromptRenderer
from reviewer_proxy.outcomes.monitor import Monitor
from reviewer_proxy.review.chain import Chain
from reviewer_proxy.review.handling import Handlings
from reviewer_proxy.review.strategies import Strategies
from reviewer_proxy.store.shelf import InForce, Shelf


class Reviewing(msgspec.Struct, frozen=True):
    """A review keeps to the one that it began with, whatever is promoted meanwhile."""

    bundle: Bundle
    prompts: PromptRenderer
    chain: Chain
    strategies: Strategies
    monitor: Monitor
    handlings: Handlings
    settings: model.Review


class Reviewers:
    def __init__(
        self,
        under: Callable[[Bundle], Reviewing],
        base: Bundle,
        reads_history: Callable[[Call], bool],
    ) -> None:
        self.under = under
        self.current = under(base)
        #: Whether a rule over earlier calls covers this one.
        self.reads_history = reads_history
        #: Called after an erasure, by whatever keeps users' text in memory.
        self.forgetters: list[Callable[[], None]] = [self._clear_caches]
        self._in_force: InForce | None = None

    def adopt(self, other: "Reviewers") -> None:
        """Take over what a new config has set up."""
        self.under, self.current, self.reads_history = (
            other.under,
            other.current,
            other.reads_history,
        )
        if self._in_force and other._in_force:  # An erasure since is left for `refresh` to find.
            self._in_force = self._in_force._replace(version=other._in_force.version)

    def _clear_caches(self) -> None:
        clear_caches(self.current.handlings)

    def load(self, shelf: Shelf, version: str) -> Reviewing:
        return self.under(self.current.bundle.having(shelf.files(version), version))

    async def refresh(self, shelf: Shelf) -> None:
        before, now = self._in_force, await asyncio.to_thread(shelf.in_force)
        if now == before:
            return
        under, loaded = self.under, await asyncio.to_thread(self.load, shelf, now.version)
        if (under, before) != (self.under, self._in_force):
            return  # A new config or another refresh came meanwhile.
        self.current, self._in_force = loaded, now
        if before:
            structlog.get_logger().info("bundle in force", version=now.version)
            for forget in self.forgetters if now.erasures != before.erasures else ():
                forget()
