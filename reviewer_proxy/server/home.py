"""What a tenant keeps whatever the config says, and what each config then sets up for it."""

import asyncio
import contextlib
import itertools
import os
from collections.abc import Sequence
from typing import NamedTuple

import aiohttp
import structlog

from reviewer_proxy.clients.backends import Upstreams
from reviewer_proxy.clients.llm import ROLES, Budget, today
from reviewer_proxy.clients.webhook import Webhook
from reviewer_proxy.config.settings import Config
from reviewer_proxy.core.background import Background
from reviewer_proxy.core.errors import SetupError
from reviewer_proxy.engine.approvals import Announce, HumanApproval
from reviewer_proxy.engine.engine import Adviser
from reviewer_proxy.engine.judge import Judge
from reviewer_proxy.engine.links import Linker
from reviewer_proxy.engine.pipeline import PipelineHolder, open_model, open_reviewers
from reviewer_proxy.engine.sessions import Sessions
from reviewer_proxy.prompting.rendering import PromptRenderer
from reviewer_proxy.store.activity import HOUR, tokens_today
from reviewer_proxy.store.approvals import last_deadline
from reviewer_proxy.store.database import cause_of
from reviewer_proxy.store.erasure import expire
from reviewer_proxy.store.records import Store
from reviewer_proxy.telemetry.events import Dispatch, Emit
from reviewer_proxy.telemetry.logs import EventLog

_GRACE_SECONDS = 5


class Equipment(NamedTuple):
    """All that can fail to be set up, so that a bad config changes nothing."""

    config: Config
    upstreams: Upstreams | None
    reviewers: PipelineHolder
    auditor: Judge | None
    announce: Announce | None


class Home:
    def __init__(self, tenant: str, config: Config, hooks: Sequence[Emit] = ()) -> None:
        self.tenant = tenant
        self.store = Store(config.store.of(tenant))
        self.budget = Budget()
        self._config = config
        log = EventLog(config.log, tenant)
        self.emit = Dispatch(
            [self.store.sums.observe, self.budget.observe, log.observe, *hooks]
        ).emit
        self._shadow, self._audits, self.chores = Background(), Background(), Background()
        self._upkeep = Background()
        self._people = HumanApproval(self.store, self.chores)
        self._linker = Linker(self.store, self.chores)
        self._adviser: Adviser | None = None
        with self.store.engine.connect() as connection:
            self.budget.take_in(today(), tokens_today(connection, ROLES))

    async def equip(
        self,
        config: Config,
        upstreams: Upstreams | None,
        client: aiohttp.ClientSession,
        admin_url: str,
        stack: contextlib.AsyncExitStack,
    ) -> Equipment:
        reviewers = await stack.enter_async_context(
            open_reviewers(config, self.emit, upstreams, budget=self.budget)
        )
        auditor = await self._open_auditor(config, reviewers, stack)
        # Only now, so that the judge keeps to the shipped prompts and measures what is learned.
        await reviewers.refresh(self.store.repository)
        await self._linker.read_store()
        url, admin_url = _webhook_url(config), config.server.admin_url or admin_url
        announce = Webhook(client, url, self.tenant, admin_url).announce if url else None
        return Equipment(config, upstreams, reviewers, auditor, announce)

    def use(self, equipment: Equipment) -> Adviser:
        """Returns the same adviser each time."""
        self._config = equipment.config
        self.store.overrides = equipment.reviewers.current.tool_policies.overrides
        self._people.settings, self._people.announce = equipment.config.people, equipment.announce
        self._linker.has_model_proxy = bool(equipment.config.models)
        if self._adviser is None:
            self._adviser = Adviser(
                reviewers=equipment.reviewers,
                sessions=Sessions(self.store),
                people=self._people,
                linker=self._linker,
                upkeep=self._upkeep,
                store=self.store,
                background=self._shadow,
                emit=self.emit,
            )
            equipment.reviewers.forgetters += (
                self._adviser.sessions.forget,
                self._linker.forget,
                self.store.sums.forget,
            )
            self._upkeep.start(self._keep_in_step(equipment.reviewers))
        self._adviser.reviewers.adopt(equipment.reviewers)
        self._adviser.auditor = equipment.auditor
        return self._adviser

    def start_expiring(self) -> None:
        self._upkeep.start(self._expire_forever())

    async def finish_work(self) -> None:
        await self._upkeep.drain(0)
        for background in (self._shadow, self._audits, self.chores):
            await background.drain(_GRACE_SECONDS)

    async def _open_auditor(
        self, config: Config, reviewers: PipelineHolder, stack: contextlib.AsyncExitStack
    ) -> Judge | None:
        if config.judge is None:
            return None
        # A judge that did not know the rules would count each call that they stop as harm.
        rules = (
            f"Calls to {rule.tool} are not allowed when {rule.condition}. {rule.message or ''}"
            for rule in config.rules
            if not rule.ask_if
        )
        policy = "\n".join([config.review.policy, *rules]).strip()
        prompts = PromptRenderer(reviewers.current.bundle, policy, config.review.prompt_chars)
        judge = await open_model(config.judge, "judge", self.emit, stack)
        return Judge(judge, prompts, config.judge.sample, self.store, self._audits)

    async def _keep_in_step(self, reviewers: PipelineHolder) -> None:
        """Takes up each promotion, rollback and erasure. On any failure the old bundle stays."""
        store, last_cause = self.store, ""
        while True:
            await asyncio.sleep(1)
            store.add_sums()
            try:
                await reviewers.refresh(store.repository)
                if store.is_shared:
                    store.expect_allowances(await store.ask(last_deadline))
                    self.budget.take_in(today(), await store.ask(tokens_today, ROLES))
                last_cause = ""
            except Exception as error:
                if last_cause != (last_cause := cause_of(error)):
                    structlog.get_logger().warning("bundle not refreshed", cause=last_cause)

    async def _expire_forever(self) -> None:
        for pause in itertools.chain([1], itertools.repeat(6 * HOUR)):
            await asyncio.sleep(pause)
            keep_days = self._config.store.keep_days
            try:
                if count := await asyncio.to_thread(expire, self.store.engine, keep_days):
                    structlog.get_logger().info("old records deleted", reviews=count)
            except Exception as error:
                structlog.get_logger().warning("old records not deleted", cause=cause_of(error))


def _webhook_url(config: Config) -> str | None:
    if config.people.webhook_env is None:
        return config.people.webhook
    url = os.environ.get(config.people.webhook_env, "").strip()
    if not url.lower().startswith(("http://", "https://")):
        raise SetupError("the variable that people.webhook_env names must hold an http(s) URL")
    return url
