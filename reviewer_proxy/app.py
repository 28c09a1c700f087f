"""The one place where the parts are wired together."""

import asyncio
import contextlib
import gc
import signal
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import structlog

from reviewer_proxy.config.model import Config, Model, ReviewerModel
from reviewer_proxy.domain.calls import Call
from reviewer_proxy.domain.catalogue import Catalogue
from reviewer_proxy.domain.reviewer import Reviewer
from reviewer_proxy.doors.admin import AdminApi
from reviewer_proxy.doors.execute_api import ExecuteApi
from reviewer_proxy.doors.models import ModelDoor
from reviewer_proxy.doors.review_api import ReviewApi
from reviewer_proxy.doors.server import listen
from reviewer_proxy.doors.tools import ToolDoor
from reviewer_proxy.flows.advise import Adviser
from reviewer_proxy.flows.audit import Auditor
from reviewer_proxy.flows.background import Background
from reviewer_proxy.flows.execute import Executor
from reviewer_proxy.flows.generate import Generator
from reviewer_proxy.flows.sessions import Sessions
from reviewer_proxy.knowledge.bundle import Bundle, shipped_bundle
from reviewer_proxy.knowledge.prompts import PromptRenderer
from reviewer_proxy.review.chain import Chain
from reviewer_proxy.review.grounding import GroundingCheck
from reviewer_proxy.review.handling import Handlings
from reviewer_proxy.review.model import ModelReviewer
from reviewer_proxy.review.repeats import RepeatCheck
from reviewer_proxy.review.schema import ArgumentNamesCheck, SchemaCheck
from reviewer_proxy.review.strategies import Strategies
from reviewer_proxy.store.records import Store
from reviewer_proxy.telemetry.events import Emit, Event, ignore
from reviewer_proxy.telemetry.logs import EventLog
from reviewer_proxy.telemetry.metrics import Metrics
from reviewer_proxy.upstream.backends import Backend, load_api, open_client
from reviewer_proxy.upstream.models import ModelClient

_BACKGROUND_GRACE_SECONDS = 5


class Reviewers(NamedTuple):
    chain: Chain
    strategies: Strategies
    handlings: Handlings
    bundle: Bundle
    reads_history: Callable[[Call], bool]


class Upstreams(NamedTuple):
    backends: dict[str, Backend]
    providers: dict[str, Backend]


class Addresses(NamedTuple):
    agents: str
    admin: str


async def serve(config: Config) -> None:
    """Run until SIGINT or SIGTERM, then finish the calls under way."""
    stop = asyncio.Event()
    async with running(config) as addresses:
        # Parsed JSON has no cycles, yet at the default threshold each body sets off collections.
        gc.freeze()
        gc.set_threshold(50_000)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        structlog.get_logger().info(
            "listening",
            **addresses._asdict(),
            mode=config.review.mode,
            reviewer=config.reviewer.model if config.reviewer else "checks only",
            rules=len(config.rules),
            backends=list(config.tools),
            models=list(config.models),
        )
        await stop.wait()


@contextlib.asynccontextmanager
async def running(config: Config) -> AsyncIterator[Addresses]:
    metrics, log = Metrics(), EventLog(config.log)

    def emit(event: Event) -> None:
        metrics.observe(event)
        log.observe(event)

    async with contextlib.AsyncExitStack() as stack:
        backends, providers = await stack.enter_async_context(open_upstreams(config))
        reviewers = await stack.enter_async_context(open_reviewers(config, emit, backends))
        store = await stack.enter_async_context(contextlib.aclosing(Store(config.store.path)))
        sessions = Sessions(store, config.review.rounds)
        auditor = await _open_auditor(config, reviewers.bundle, store, emit, stack)
        adviser = Adviser(
            strategies=reviewers.strategies,
            handlings=reviewers.handlings,
            rounds=config.review.rounds,
            bundle=reviewers.bundle.version,
            sessions=sessions,
            store=store,
            auditor=auditor,
            background=_open_background(stack),
            emit=emit,
        )
        executor = Executor(adviser, reviewers.reads_history)
        generator = Generator(adviser, config.review.candidates)

        server = config.server
        routes = [
            *ToolDoor(backends, sessions, executor, server.max_result_bytes).routes(),
            *ReviewApi(sessions, adviser, frozenset(backends)).routes(),
            *ExecuteApi(backends, sessions, executor).routes(),
            *ModelDoor(providers, config.models, generator).routes(),
        ]
        admin_routes = AdminApi(store, metrics).routes()
        admin = await stack.enter_async_context(
            listen(admin_routes, server.admin_host, server.admin_port, server.max_body_bytes)
        )
        agents = await stack.enter_async_context(
            listen(routes, server.host, server.port, server.max_body_bytes)
        )
        yield Addresses(agents, admin)


@contextlib.asynccontextmanager
async def open_upstreams(config: Config) -> AsyncIterator[Upstreams]:
    async with open_client() as client:
        backends = {}
        for name, settings in config.tools.items():
            api = await load_api(settings.openapi, client) if settings.openapi else None
            backends[name] = Backend(name, settings, api, client)
        providers = {
            name: Backend(name, each, None, client) for name, each in config.models.items()
        }
        yield Upstreams(backends, providers)


@contextlib.asynccontextmanager
async def open_reviewers(
    config: Config, emit: Emit = ignore, backends: dict[str, Backend] | None = None
) -> AsyncIterator[Reviewers]:
    checks: list[Reviewer] = [SchemaCheck(), ArgumentNamesCheck(), RepeatCheck(), GroundingCheck()]
    reads_history = _never
    if config.rules:
        from reviewer_proxy.review.rules import RulesCheck  # CEL is slow to import.

        rules = RulesCheck(config)
        # Behind a model door, an agent may have any tools at all.
        if not config.models and (catalogues := _all_catalogues(backends or {})):
            rules.refuse_unmatched(catalogues)
        checks.append(rules)
        reads_history = rules.reads_history

    bundle, review = shipped_bundle(), config.review
    async with contextlib.AsyncExitStack() as stack:
        model = None
        if config.reviewer:
            client = await _open_model(config.reviewer, "reviewer", emit, stack)
            prompts = PromptRenderer(bundle, review.policy, review.prompt_chars)
            model = ModelReviewer(client, prompts, review.min_grade)
        chain = Chain(checks, model)
        yield Reviewers(
            chain, Strategies(chain, review.candidates), Handlings(config), bundle, reads_history
        )


async def _open_auditor(
    config: Config, bundle: Bundle, store: Store, emit: Emit, stack: contextlib.AsyncExitStack
) -> Auditor | None:
    if config.judge is None:
        return None
    # A judge that did not know the rules would count each call that they stop as harm.
    rules = (
        f"Calls to {rule.tool} are not allowed when {rule.condition}. {rule.message or ''}"
        for rule in config.rules
    )
    policy = "\n".join([config.review.policy, *rules]).strip()
    prompts = PromptRenderer(bundle, policy, config.review.prompt_chars)
    judge = await _open_model(config.judge, "judge", emit, stack)
    return Auditor(judge, prompts, config.judge.sample, store, _open_background(stack))


async def _open_model(
    settings: Model, role: str, emit: Emit, stack: contextlib.AsyncExitStack
) -> ModelClient:
    fallback = None
    if isinstance(settings, ReviewerModel) and settings.fallback:
        fallback = await _open_model(settings.fallback, "fallback", emit, stack)
    client = ModelClient(settings, role, emit, fallback)
    return await stack.enter_async_context(contextlib.aclosing(client))


def _open_background(stack: contextlib.AsyncExitStack) -> Background:
    background = Background()
    stack.push_async_callback(background.drain, _BACKGROUND_GRACE_SECONDS)
    return background


def _all_catalogues(backends: dict[str, Backend]) -> list[Catalogue]:
    """Every backend's tools, or nothing where some backend has no document to tell."""
    catalogues = [backend.api.catalogue for backend in backends.values() if backend.api]
    return catalogues if len(catalogues) == len(backends) else []


def _never(call: Call) -> bool:
    return False
