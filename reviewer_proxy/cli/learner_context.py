"""Opens the store, the models and the gate for a command that works on recorded traffic."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

import click

from reviewer_proxy.cli.common import opened_store, progress, whoami
from reviewer_proxy.clients.backends import load_toolsets
from reviewer_proxy.clients.batch import Cache, open_cache, open_offline
from reviewer_proxy.config.settings import Config
from reviewer_proxy.engine.pipeline import open_pipelines
from reviewer_proxy.evaluate.corpus import Corpus
from reviewer_proxy.learn.context import LearnerContext
from reviewer_proxy.learn.gate import Gate
from reviewer_proxy.store.bundles import BundleRepository
from reviewer_proxy.store.history import live_credits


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
            teacher = await open_offline(settings, "teacher", cache, stack)
        if config.agent:
            agent = await open_offline(config.agent, "agent", cache, stack)
        corpus = Corpus(engine, await load_toolsets(config), files)
        erasures = repository.active().erasures
        context = LearnerContext(
            config=config,
            corpus=corpus,
            gate=Gate(repository, pipelines, config.learn, cache, erasures, whoami()),
            teacher=teacher,
            agent=agent,
            live_credits=partial(live_credits, engine),
            say=click.echo,
            progress=progress,
        )
        await learner(context)
