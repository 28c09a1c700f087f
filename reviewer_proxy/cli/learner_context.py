"""Opens the store, the models and the gate for a command that works on recorded traffic."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

import click

from reviewer_proxy.cli.common import opened_store, whoami
from reviewer_proxy.cli.progress import progress
from reviewer_proxy.clients.backends import load_api, open_client
from reviewer_proxy.clients.batch import Cache, open_cache
from reviewer_proxy.clients.offline import ChatModel
from reviewer_proxy.config.settings import Config
from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.engine.pipeline import open_cached, open_pipelines
from reviewer_proxy.evaluate.corpus import Corpus
from reviewer_proxy.learn.context import LearnerContext
from reviewer_proxy.learn.gate import Gate
from reviewer_proxy.store.bundles import BundleRepository
from reviewer_proxy.store.history import live_credits
from reviewer_proxy.telemetry.events import ignore


async def toolsets_of(config: Config) -> dict[str, ToolSet]:
    """Needs no upstream's credentials."""
    async with open_client() as client:
        documents = {name: each.openapi for name, each in config.tools.items() if each.openapi}
        return {name: (await load_api(each, client)).toolset for name, each in documents.items()}


async def work(
    learner: Callable[[LearnerContext], Awaitable[None]],
    config: Config,
    files: Sequence[Path],
    cache: Cache | None,
) -> None:
    async with contextlib.AsyncExitStack() as stack:
        engine = stack.enter_context(opened_store(config))
        # Always some cache, so that a run which is interrupted can resume.
        cache = cache or stack.enter_context(open_cache(config.store.answers, batch=False))
        pipelines = await stack.enter_async_context(open_pipelines(config, cache=cache))
        await pipelines.refresh(repository := BundleRepository(engine))
        teacher, agent = None, None
        if settings := config.teaching_model:
            teacher = await open_cached(settings, "teacher", ignore, cache, stack)
        if config.agent:
            agent = ChatModel(config.agent, "agent", cache)
            stack.push_async_callback(agent.aclose)
        await learner(
            LearnerContext(
                config=config,
                corpus=Corpus(engine, await toolsets_of(config), files),
                gate=Gate(
                    repository,
                    pipelines,
                    config.learn,
                    cache,
                    repository.active().erasures,
                    whoami(),
                ),
                teacher=teacher,
                agent=agent,
                live_credits=partial(live_credits, engine),
                say=click.echo,
                progress=progress,
            )
        )
