"""The one place where the parts are wired together."""

import asyncio
import contextlib
import functools
import gc
import os
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import NamedTuple

import structlog

from reviewer_proxy.config.load import read_text
from reviewer_proxy.config.model import Config, McpSettings, Model, ReviewerModel
from reviewer_proxy.domain.calls import Call
from reviewer_proxy.domain.catalogue import Catalogue
from reviewer_proxy.domain.errors import needing_extra
from reviewer_proxy.domain.record import new_id
from reviewer_proxy.domain.reviewer import Reviewer, Scorer
from reviewer_proxy.doors.admin import AdminApi
from reviewer_proxy.doors.execute_api import ExecuteApi
from reviewer_proxy.doors.hooks import HookDoor
from reviewer_proxy.doors.mcp import McpDoor
from reviewer_proxy.doors.mcp_bridge import Bridge
from reviewer_proxy.doors.mcp_remote import Remote
from reviewer_proxy.doors.mcp_stdio import StdioLink
from reviewer_proxy.doors.mcp_wrapper import wrap
from reviewer_proxy.doors.models import ModelDoor
from reviewer_proxy.doors.review_api import ReviewApi
from reviewer_proxy.doors.server import listen
from reviewer_proxy.doors.tools import ToolDoor
from reviewer_proxy.flows.advise import Adviser
from reviewer_proxy.flows.audit import Auditor
from reviewer_proxy.flows.background import Background
from reviewer_proxy.flows.briefing import Briefings
from reviewer_proxy.flows.execute import Executor
from reviewer_proxy.flows.generate import Generator
from reviewer_proxy.flows.hindsight import Hindsight
from reviewer_proxy.flows.reviewing import Reviewers, Reviewing
from reviewer_proxy.flows.sessions import Sessions
from reviewer_proxy.knowledge.bundle import CONTRACTS, SCORER, Bundle, shipped_files
from reviewer_proxy.knowledge.prompts import PromptRenderer
from reviewer_proxy.outcomes.mined import parse_mined
from reviewer_proxy.outcomes.monitor import Monitor
from reviewer_proxy.review.chain import Chain
from reviewer_proxy.review.grounding import GroundingCheck
from reviewer_proxy.review.handling import Handlings
from reviewer_proxy.review.model import ModelReviewer
from reviewer_proxy.review.repeats import RepeatCheck
from reviewer_proxy.review.schema import ArgumentNamesCheck, SchemaCheck
from reviewer_proxy.review.scorer.weights import Weights
from reviewer_proxy.review.strategies import Strategies
from reviewer_proxy.store.records import Store
from reviewer_proxy.telemetry.events import Emit, Event, ignore
from reviewer_proxy.telemetry.logs import EventLog
from reviewer_proxy.telemetry.metrics import Metrics
from reviewer_proxy.upstream.backends import Backend, load_api, open_client
from reviewer_proxy.upstream.cache import Cache
from reviewer_proxy.upstream.models import Asker, ModelClient
from reviewer_proxy.upstream.offline import CachedModel

_BACKGROUND_GRACE_SECONDS = 5
_BASIC_ENVIRONMENT = ("HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER")


class Upstreams(NamedTuple):
    backends: dict[str, Backend]
    providers: dict[str, Backend]
    mcp_servers: dict[str, Backend]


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
        _on_stop_signal(stop.set)
        structlog.get_logger().info(
            "listening",
            **addresses._asdict(),
            mode=config.review.mode,
            reviewer=config.decider,
            rules=len(config.rules),
            backends=list(config.tools),
            models=list(config.models),
            mcp=list(config.mcp),
        )
        await stop.wait()


async def wrap_mcp_server(config: Config, name: str, command: Sequence[str]) -> None:
    """Review a stdio server's calls in this process. It opens no port."""
    keys = {each.key_variable for each in config.all_models}
    environment = {key: value for key, value in os.environ.items() if key not in keys}
    settings = config.mcp.get(name) or McpSettings()
    emit = EventLog(config.log).observe
    async with (
        open_reviewers(config, emit) as reviewers,
        _open_executor(config, reviewers, emit) as executor,
    ):
        session = await executor.adviser.sessions.get(f"mcp:{name}:{new_id()}")
        keep_bytes = config.server.max_result_bytes
        open_link = partial(StdioLink, name, command, environment, settings, executor, keep_bytes)
        work = asyncio.create_task(wrap(open_link, session))
        _on_stop_signal(work.cancel, signal.SIGHUP)
        with contextlib.suppress(asyncio.CancelledError):
            await work


@contextlib.asynccontextmanager
async def running(config: Config) -> AsyncIterator[Addresses]:
    metrics, log = Metrics(), EventLog(config.log)

    def emit(event: Event) -> None:
        metrics.observe(event)
        log.observe(event)

    async with contextlib.AsyncExitStack() as stack:
        backends, providers, mcp_servers = await stack.enter_async_context(open_upstreams(config))
        reviewers = await stack.enter_async_context(open_reviewers(config, emit, backends))
        executor = await stack.enter_async_context(_open_executor(config, reviewers, emit))
        adviser, sessions, server = executor.adviser, executor.adviser.sessions, config.server
        mcp_door = _open_mcp_door(config, mcp_servers, executor, stack)
        generator = Generator(
            adviser, Hindsight(adviser), Briefings(reviewers), config.review.candidates
        )
        routes = [
            *ToolDoor(backends, sessions, executor, server.max_result_bytes).routes(),
            *ReviewApi(sessions, adviser, frozenset(backends)).routes(),
            *ExecuteApi(backends, sessions, executor).routes(),
            *ModelDoor(providers, config.models, generator).routes(),
            *mcp_door.routes(),
            *HookDoor(adviser).routes(),
        ]
        admin_routes = AdminApi(adviser.store, metrics, reviewers).routes()
        admin = await stack.enter_async_context(
            listen(admin_routes, server.admin_host, server.admin_port, server.max_body_bytes)
        )
        agents = await stack.enter_async_context(
            listen(routes, server.host, server.port, server.max_body_bytes)
        )
        stack.callback(mcp_door.wind_down)
        yield Addresses(agents, admin)


@contextlib.asynccontextmanager
async def _open_executor(
    config: Config, reviewers: Reviewers, emit: Emit
) -> AsyncIterator[Executor]:
    async with contextlib.AsyncExitStack() as stack:
        store = await stack.enter_async_context(contextlib.aclosing(Store(config.store.path)))
        adviser = Adviser(
            reviewers=reviewers,
            handlings=reviewers.current.handlings,
            rounds=config.review.rounds,
            sessions=Sessions(store, config.review.rounds),
            store=store,
            auditor=await _open_auditor(config, reviewers.current.bundle, store, emit, stack),
            background=_open_background(stack),
            emit=emit,
        )
        # Only now, so that the judge keeps to the shipped prompts and measures what is learned.
        await reviewers.refresh(store.shelf)
        reviewers.forgetters.append(adviser.sessions.forget)
        stack.callback(asyncio.create_task(reviewers.follow(store.shelf)).cancel)
        yield Executor(adviser)


def _open_mcp_door(
    config: Config,
    remotes: dict[str, Backend],
    executor: Executor,
    stack: contextlib.AsyncExitStack,
) -> McpDoor:
    servers: dict[str, Remote | Bridge] = {}
    keep_bytes, background = config.server.max_result_bytes, _open_background(stack)
    for name, settings in config.mcp.items():
        if settings.command is None:
            servers[name] = Remote(remotes[name], settings, executor, keep_bytes)
            continue
        # Not the whole environment: that holds the reviewer's key, and other servers'.
        passed = (*_BASIC_ENVIRONMENT, *settings.pass_env)
        environment = {key: os.environ[key] for key in passed if key in os.environ} | settings.env
        link = partial(
            StdioLink, name, settings.command, environment, settings, executor, keep_bytes
        )
        servers[name] = bridge = Bridge(settings, link, background)
        stack.push_async_callback(bridge.aclose)
    return McpDoor(servers, config.mcp, executor.adviser.sessions, config.server.host)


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
        remotes = {
            name: Backend(name, each, None, client) for name, each in config.mcp.items() if each.url
        }
        yield Upstreams(backends, providers, remotes)


@contextlib.asynccontextmanager
async def open_reviewers(
    config: Config,
    emit: Emit = ignore,
    backends: dict[str, Backend] | None = None,
    cache: Cache | None = None,
) -> AsyncIterator[Reviewers]:
    checks: list[Reviewer] = [SchemaCheck(), ArgumentNamesCheck(), RepeatCheck(), GroundingCheck()]
    reads_history = _never
    if config.rules:
        from reviewer_proxy.review.rules import RulesCheck  # CEL is slow to import.

        rules = RulesCheck(config)
        # The tools at a model door or an MCP server are not known yet.
        if not (config.models or config.mcp) and (catalogues := _all_catalogues(backends or {})):
            rules.refuse_unmatched(catalogues)
        checks.append(rules)
        reads_history = rules.reads_history

    review, handlings = config.review, Handlings(config)
    named = {SCORER: config.scorer.weights, CONTRACTS: review.mined_contracts}
    base = Bundle(shipped_files() | {name: read_text(path) for name, path in named.items() if path})
    # Work that resumes from a cache must audit the same reads each time.
    scorer_under = _scorers(config, b"" if cache else os.urandom(16))
    async with contextlib.AsyncExitStack() as stack:
        client = None
        if config.reviewer:
            client = await open_cached(config.reviewer, "reviewer", emit, cache, stack)

        def under(bundle: Bundle) -> Reviewing:
            prompts = PromptRenderer(
                bundle, review.policy, review.prompt_chars, review.lesson_tokens
            )
            chain = Chain(
                checks, scorer_under(bundle), ModelReviewer(client, prompts) if client else None
            )
            mined = parse_mined(bundle.files.get(CONTRACTS, "{}"), review.mined_contracts)
            strategies, monitor = (
                Strategies(chain, review.candidates),
                Monitor(config.contracts, mined),
            )
            return Reviewing(bundle, prompts, chain, strategies, monitor, handlings)

        yield Reviewers(under, base, reads_history)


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


async def open_cached(
    settings: Model, role: str, emit: Emit, cache: Cache | None, stack: contextlib.AsyncExitStack
) -> Asker:
    if cache and cache.requests:
        return CachedModel(settings, cache, None)
    live = await _open_model(settings, role, emit, stack)
    return CachedModel(settings, cache, live) if cache else live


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


def _on_stop_signal(stop: Callable[[], object], *more: signal.Signals) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, *more):
        asyncio.get_running_loop().add_signal_handler(number, stop)
