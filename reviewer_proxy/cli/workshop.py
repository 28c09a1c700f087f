"""Opens the store, the models and the gate for a command that works on recorded traffic."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import click
import sqlalchemy as sa

from reviewer_proxy import app
from reviewer_proxy.cli.progress import progress
from reviewer_proxy.config.model import Config
from reviewer_proxy.evaluate.corpus import Corpus
from reviewer_proxy.learn.gate import Gate
from reviewer_proxy.learn.workshop import Workshop
from reviewer_proxy.store.database import open_database
from reviewer_proxy.store.erasure import answers_folder
from reviewer_proxy.store.history import live_credits
from reviewer_proxy.store.shelf import Shelf
from reviewer_proxy.telemetry.events import ignore
from reviewer_proxy.upstream.cache import Cache, open_cache
from reviewer_proxy.upstream.offline import ChatModel


@contextlib.contextmanager
def opened_store(config: Config) -> Iterator[sa.Engine]:
    engine = open_database(config.store.path)
    try:
        yield engine
    finally:
        engine.dispose()


@contextlib.asynccontextmanager
async def opened_corpus(
    config: Config, engine: sa.Engine, files: Sequence[Path] = ()
) -> AsyncIterator[Corpus]:
    async with app.open_upstreams(config) as (backends, *_):
        catalogues = {name: each.api.catalogue for name, each in backends.items() if each.api}
        yield Corpus(engine, catalogues, files)


async def work(
    learner: Callable[[Workshop], Awaitable[None]],
    config: Config,
    files: Sequence[Path],
    cache: Cache | None,
) -> None:
    async with contextlib.AsyncExitStack() as stack:
        engine = stack.enter_context(opened_store(config))
        # Always some cache, so that a run which is interrupted can resume.
        cache = cache or stack.enter_context(open_cache(answers_folder(engine), batch=False))
        reviewers = await stack.enter_async_context(app.open_reviewers(config, cache=cache))
        await reviewers.refresh(shelf := Shelf(engine))
        teacher, agent = None, None
        if settings := config.teaching_model:
            teacher = await app.open_cached(settings, "teacher", ignore, cache, stack)
        if config.agent:
            agent = ChatModel(config.agent, "agent", cache)
            stack.push_async_callback(agent.aclose)
        await learner(
            Workshop(
                config=config,
                corpus=await stack.enter_async_context(opened_corpus(config, engine, files)),
                gate=Gate(shelf, reviewers, config.learn, cache, shelf.in_force().erasures),
                teacher=teacher,
                agent=agent,
                live_credits=partial(live_credits, engine),
                say=click.echo,
                progress=progress,
            )
        )
