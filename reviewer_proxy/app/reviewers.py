"""Sets up the checks, the rules, the scorer and the models."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable

from reviewer_proxy.app.upstreams import Upstreams
from reviewer_proxy.config.load import read_text
from reviewer_proxy.config.model import Config, Model, ReviewerModel
from reviewer_proxy.domain.errors import needing_extra
from reviewer_proxy.domain.reviewer import Reviewer, Scorer
from reviewer_proxy.flows.reviewing import Reviewers, Reviewing
from reviewer_proxy.knowledge.bundle import CONTRACTS, SCORER, Bundle, shipped_files
from reviewer_proxy.knowledge.prompts import PromptRenderer
from reviewer_proxy.outcomes.mined import parse_mined
from reviewer_proxy.outcomes.monitor import Monitor
from reviewer_proxy.review.chain import Chain
from reviewer_proxy.review.grounding import GroundingCheck
from reviewer_proxy.review.handling import Handlings
from reviewer_proxy.review.model import ModelReviewer
from reviewer_proxy.review.repeats import RepeatCheck
from reviewer_proxy.review.restored import RestoredChecks
from reviewer_proxy.review.schema import ArgumentNamesCheck, SchemaCheck
from reviewer_proxy.review.scorer.weights import Weights
from reviewer_proxy.review.strategies import Strategies
from reviewer_proxy.telemetry.events import Emit, ignore
from reviewer_proxy.upstream.budget import Budget, Budgeted
from reviewer_proxy.upstream.cache import Cache
from reviewer_proxy.upstream.models import Asker, ModelClient
from reviewer_proxy.upstream.offline import CachedModel


@contextlib.asynccontextmanager
async def open_reviewers(
    config: Config,
    emit: Emit = ignore,
    upstreams: Upstreams | None = None,
    cache: Cache | None = None,
    budget: Budget | None = None,
) -> AsyncIterator[Reviewers]:
    checks: list[Reviewer] = [SchemaCheck(), ArgumentNamesCheck(), RepeatCheck(), GroundingCheck()]
    rules = None
    if config.rules:
        from reviewer_proxy.review.rules import RulesCheck  # CEL is slow to import.

        rules = RulesCheck(config)
        # The tools at a model door, an MCP server or a backend with no document are not known yet.
        known = upstreams.catalogues if upstreams and not (config.models or config.mcp) else {}
        if known and len(known) == len(config.tools):
            rules.refuse_unmatched(list(known.values()))

    restored = RestoredChecks(checks, rules, config)
    review, handlings = config.review, Handlings(config)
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

        def under(bundle: Bundle) -> Reviewing:
            prompts = PromptRenderer(
                bundle, review.policy, review.prompt_chars, review.lesson_tokens
            )
            model = ModelReviewer(client, prompts) if client else None
            chain = Chain([restored], scorer_under(bundle), model, restored.question)
            mined = parse_mined(bundle.files.get(CONTRACTS, "{}"), review.mined_contracts)
            strategies = Strategies(chain, review.candidates)
            monitor = Monitor(config.contracts, mined)
            return Reviewing(bundle, prompts, chain, strategies, monitor, handlings, review)

        yield Reviewers(under, base, rules.reads_history if rules else lambda call: False)


async def open_cached(
    settings: Model, role: str, emit: Emit, cache: Cache | None, stack: contextlib.AsyncExitStack
) -> Asker:
    if cache and cache.requests:
        return CachedModel(settings, cache, None)
    live = await open_model(settings, role, emit, stack)
    return CachedModel(settings, cache, live) if cache else live


async def open_model(
    settings: Model, role: str, emit: Emit, stack: contextlib.AsyncExitStack
) -> ModelClient:
    fallback = None
    if isinstance(settings, ReviewerModel) and settings.fallback:
        fallback = await open_model(settings.fallback, "fallback", emit, stack)
    client = ModelClient(settings, role, emit, fallback)
    return await stack.enter_async_context(contextlib.aclosing(client))


def _scorers(config: Config, salt: bytes) -> Callable[[Bundle], Scorer | None]:
    settings = config.scorer
    if not settings.enabled:
        return lambda bundle: None
    with needing_extra("scorer"):
        from reviewer_proxy.review.scorer.encoder import Encoder
        from reviewer_proxy.review.scorer.scorer import LocalScorer

    open_encoder = functools.cache(Encoder)

    def scorer_under(bundle: Bundle) -> Scorer:
        weights = Weights.parse(bundle.files[SCORER], settings.weights)
        return LocalScorer(
            weights, open_encoder(settings.encoder or weights.encoder), settings, salt
        )

    return scorer_under
