"""The reviewers as a config and a bundle set them up, and the switch to the next bundle."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable

import msgspec
import structlog

from reviewer_proxy.clients.backends import Upstreams
from reviewer_proxy.clients.batch import Cache
from reviewer_proxy.clients.llm import Budget, Budgeted, LlmClient, ModelClient
from reviewer_proxy.clients.offline import CachedModel
from reviewer_proxy.config.load import read_text
from reviewer_proxy.config.settings import Config, LlmConfig, ReviewConfig, ReviewerLlmConfig
from reviewer_proxy.core.caches import clear_caches
from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.errors import needing_extra
from reviewer_proxy.core.reviewer import Reviewer, Scorer
from reviewer_proxy.prompting.bundle import CONTRACTS, SCORER, Bundle, shipped_files
from reviewer_proxy.prompting.rendering import PromptRenderer
from reviewer_proxy.receipts.contracts import parse_mined
from reviewer_proxy.receipts.monitor import Monitor
from reviewer_proxy.reviewers.chain import Chain
from reviewer_proxy.reviewers.grounding import GroundingCheck
from reviewer_proxy.reviewers.llm import ModelReviewer
from reviewer_proxy.reviewers.repeats import RepeatCheck
from reviewer_proxy.reviewers.restored import RestoredChecks
from reviewer_proxy.reviewers.schema import ArgumentNamesCheck, SchemaCheck
from reviewer_proxy.reviewers.scorer.weights import Weights
from reviewer_proxy.reviewers.strategies import Strategies
from reviewer_proxy.reviewers.tool_policy import ToolPolicies
from reviewer_proxy.store.bundles import ActiveBundle, BundleRepository
from reviewer_proxy.telemetry.events import Emit, ignore


class Pipeline(msgspec.Struct, frozen=True):
    """A review keeps to the one that it began with, whatever is promoted meanwhile."""

    bundle: Bundle
    prompts: PromptRenderer
    chain: Chain
    strategies: Strategies
    monitor: Monitor
    tool_policies: ToolPolicies
    settings: ReviewConfig


class PipelineHolder:
    def __init__(
        self,
        under: Callable[[Bundle], Pipeline],
        base: Bundle,
        reads_history: Callable[[Call], bool],
    ) -> None:
        self.under = under
        self.current = under(base)
        #: Whether a rule over earlier calls covers this one.
        self.reads_history = reads_history
        #: Called after an erasure, by whatever keeps users' text in memory.
        self.forgetters: list[Callable[[], None]] = [self._clear_caches]
        self._active: ActiveBundle | None = None

    def adopt(self, other: "PipelineHolder") -> None:
        """Take over what a new config has set up."""
        self.under, self.current, self.reads_history = (
            other.under,
            other.current,
            other.reads_history,
        )
        if self._active and other._active:  # An erasure since is left for `refresh` to find.
            self._active = self._active._replace(version=other._active.version)

    def _clear_caches(self) -> None:
        clear_caches(self.current.tool_policies)

    def load(self, repository: BundleRepository, version: str) -> Pipeline:
        return self.under(self.current.bundle.having(repository.files(version), version))

    async def refresh(self, repository: BundleRepository) -> None:
        before, now = self._active, await asyncio.to_thread(repository.active)
        if now == before:
            return
        under, loaded = self.under, await asyncio.to_thread(self.load, repository, now.version)
        if (under, before) != (self.under, self._active):
            return  # A new config or another refresh came meanwhile.
        self.current, self._active = loaded, now
        if before:
            structlog.get_logger().info("bundle in force", version=now.version)
            for forget in self.forgetters if now.erasures != before.erasures else ():
                forget()


@contextlib.asynccontextmanager
async def open_reviewers(
    config: Config,
    emit: Emit = ignore,
    upstreams: Upstreams | None = None,
    cache: Cache | None = None,
    budget: Budget | None = None,
) -> AsyncIterator[PipelineHolder]:
    checks: list[Reviewer] = [SchemaCheck(), ArgumentNamesCheck(), RepeatCheck(), GroundingCheck()]
    rules = None
    if config.rules:
        from reviewer_proxy.reviewers.rules.check import RulesCheck  # CEL is slow to import.

        rules = RulesCheck(config)
        # The tools at a model proxy, an MCP server or a backend with no document are not known yet.
        known = upstreams.toolsets if upstreams and not (config.models or config.mcp) else {}
        if known and len(known) == len(config.tools):
            rules.refuse_unmatched(list(known.values()))

    restored = RestoredChecks(checks, rules, config)
    review, tool_policies = config.review, ToolPolicies(config)
    named = {SCORER: config.scorer.weights, CONTRACTS: review.mined_contracts}
    base = Bundle(shipped_files() | {name: read_text(path) for name, path in named.items() if path})
    # Work that resumes from a cache must audit the same reads each time.
    scorer_under = _scorers(config, b"" if cache else os.urandom(16))
    async with contextlib.AsyncExitStack() as stack:
        client = None
        if config.reviewer:
            client = await open_cached(config.reviewer, "reviewer", emit, cache, stack)
        if client and budget:
            client = Budgeted(client, budget, config.limits.reviewer_tokens_per_day)

        def under(bundle: Bundle) -> Pipeline:
            prompts = PromptRenderer(
                bundle, review.policy, review.prompt_chars, review.lesson_tokens
            )
            model = ModelReviewer(client, prompts) if client else None
            chain = Chain([restored], scorer_under(bundle), model, restored.question)
            mined = parse_mined(bundle.files.get(CONTRACTS, "{}"), review.mined_contracts)
            strategies = Strategies(chain, review.candidates)
            monitor = Monitor(config.contracts, mined)
            return Pipeline(bundle, prompts, chain, strategies, monitor, tool_policies, review)

        yield PipelineHolder(under, base, rules.reads_history if rules else lambda call: False)


async def open_cached(
    settings: LlmConfig,
    role: str,
    emit: Emit,
    cache: Cache | None,
    stack: contextlib.AsyncExitStack,
) -> LlmClient:
    if cache and cache.requests:
        return CachedModel(settings, cache, None)
    live = await open_model(settings, role, emit, stack)
    return CachedModel(settings, cache, live) if cache else live


async def open_model(
    settings: LlmConfig, role: str, emit: Emit, stack: contextlib.AsyncExitStack
) -> ModelClient:
    fallback = None
    if isinstance(settings, ReviewerLlmConfig) and settings.fallback:
        fallback = await open_model(settings.fallback, "fallback", emit, stack)
    client = ModelClient(settings, role, emit, fallback)
    return await stack.enter_async_context(contextlib.aclosing(client))


def _scorers(config: Config, salt: bytes) -> Callable[[Bundle], Scorer | None]:
    settings = config.scorer
    if not settings.enabled:
        return lambda bundle: None
    with needing_extra("scorer"):
        from reviewer_proxy.reviewers.scorer.encoder import Encoder
        from reviewer_proxy.reviewers.scorer.scorer import LocalScorer

    open_encoder = functools.cache(Encoder)

    def scorer_under(bundle: Bundle) -> Scorer:
        weights = Weights.parse(bundle.files[SCORER], settings.weights)
        return LocalScorer(
            weights, open_encoder(settings.encoder or weights.encoder), settings, salt
        )

    return scorer_under
