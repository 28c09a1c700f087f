"""The reviewers as a config and a bundle set them up, and the switch to the next bundle."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable, Mapping

import msgspec

from reviewer_proxy.clients.batch import Cache, open_offline
from reviewer_proxy.clients.llm import Budget, Budgeted, LlmClient, open_model
from reviewer_proxy.config.load import read_text
from reviewer_proxy.config.settings import Config, ReviewConfig
from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.errors import needing_extra
from reviewer_proxy.core.log import get_logger
from reviewer_proxy.core.reviewer import Reviewer, Scorer
from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.prompting.bundle import CONTRACTS, SCORER, Bundle, shipped_files
from reviewer_proxy.prompting.rendering import PromptRenderer
from reviewer_proxy.receipts.contracts import parse_mined
from reviewer_proxy.receipts.monitor import Monitor
from reviewer_proxy.reviewers.chain import Chain
from reviewer_proxy.reviewers.custom import CustomReviewer
from reviewer_proxy.reviewers.grounding import GroundingCheck
from reviewer_proxy.reviewers.llm import ModelReviewer
from reviewer_proxy.reviewers.repeats import RepeatCheck
from reviewer_proxy.reviewers.schema import ArgumentNamesCheck, SchemaCheck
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
    #: Whether a rule over earlier calls covers this one.
    reads_history: Callable[[Call], bool]


class PipelineHolder:
    def __init__(self, under: Callable[[Bundle], Pipeline], base: Bundle) -> None:
        self.under = under
        self.current = under(base)
        self._active: ActiveBundle | None = None

    def load(self, repository: BundleRepository, version: str) -> Pipeline:
        return self.under(self.current.bundle.having(repository.files(version), version))

    async def refresh(self, repository: BundleRepository) -> ActiveBundle:
        """Switches to the bundle that is active in the store."""
        before, now = self._active, await asyncio.to_thread(repository.active)
        if now != before:
            loaded = await asyncio.to_thread(self.load, repository, now.version)
            if before == self._active:  # Or another refresh came meanwhile.
                self.current, self._active = loaded, now
                if before:
                    get_logger().info("bundle activated", version=now.version)
        return now


@contextlib.asynccontextmanager
async def open_pipelines(
    config: Config,
    emit: Emit = ignore,
    toolsets: Mapping[str, ToolSet] | None = None,
    cache: Cache | None = None,
    budget: Budget | None = None,
) -> AsyncIterator[PipelineHolder]:
    """`toolsets` are those of the backends that have a document."""
    built_in = [SchemaCheck(), ArgumentNamesCheck(), RepeatCheck(), GroundingCheck()]
    checks: dict[str, Reviewer] = {check.name: check for check in built_in}
    rules, person = None, None
    if config.rules:
        # CEL is slow to load.
        from reviewer_proxy.reviewers.rules.check import AskPerson, RulesCheck

        checks["rules"] = rules = RulesCheck(config)
        person = AskPerson(rules) if any(rule.ask_if for rule in config.rules) else None
        # The tools at a model proxy, an MCP server or a backend with no document are not known yet.
        if toolsets and len(toolsets) == len(config.tools) and not (config.models or config.mcp):
            rules.refuse_unmatched(list(toolsets.values()))

    literals, reads_history = (
        (rules.literals, rules.reads_history) if rules else ([], lambda _: False)
    )
    review, tool_policies = config.review, ToolPolicies(config)
    named = {SCORER: config.scorer.weights, CONTRACTS: review.mined_contracts}
    base = Bundle(shipped_files() | {name: read_text(path) for name, path in named.items() if path})
    # Work that resumes from a cache must audit the same reads each time.
    scorer_under = _scorers(config, b"" if cache else os.urandom(16))
    async with contextlib.AsyncExitStack() as stack:
        for each in config.reviewers:
            own = contextlib.aclosing(CustomReviewer(each))
            checks[each.label] = await stack.enter_async_context(own)
        client: LlmClient | None = None
        if config.reviewer and cache:
            client = await open_offline(config.reviewer, "reviewer", cache, stack, emit)
        elif config.reviewer:
            client = await open_model(config.reviewer, "reviewer", emit, stack)
        if client and budget:
            client = Budgeted(client, budget, config.limits.reviewer_tokens_per_day)

        def under(bundle: Bundle) -> Pipeline:
            prompts = PromptRenderer(
                bundle, review.policy, review.prompt_chars, review.lesson_tokens
            )
            model = ModelReviewer(client, prompts) if client else None
            chain = Chain(checks, scorer_under(bundle), model, person, literals)
            mined = parse_mined(bundle.files.get(CONTRACTS, "{}"), review.mined_contracts)
            strategies = Strategies(chain, review.candidates)
            monitor = Monitor(config.contracts, mined)
            return Pipeline(
                bundle, prompts, chain, strategies, monitor, tool_policies, review, reads_history
            )

        yield PipelineHolder(under, base)


def _scorers(config: Config, salt: bytes) -> Callable[[Bundle], Scorer | None]:
    settings = config.scorer
    if not settings.enabled:
        return lambda bundle: None
    with needing_extra("scorer"):
        from reviewer_proxy.reviewers.scorer.encoder import Encoder
        from reviewer_proxy.reviewers.scorer.scorer import LocalScorer
        from reviewer_proxy.reviewers.scorer.weights import Weights

    open_encoder = functools.cache(Encoder)

    def scorer_under(bundle: Bundle) -> Scorer:
        weights = Weights.parse(bundle.files[SCORER], settings.weights)
        encoder = open_encoder(settings.encoder or weights.encoder)
        return LocalScorer(weights, encoder, settings, salt)

    return scorer_under
