"""Opens the store, the models and the gate for a command that works on recorded traffic."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

import click

from reviewer_proxy.app.reviewers import open_cached, open_reviewers
from reviewer_proxy.cli.common import opened_store, whoami
from reviewer_proxy.cli.progress import progress
from reviewer_proxy.config.model import Config
from reviewer_proxy.domain.catalogue import Catalogue
from reviewer_proxy.evaluate.corpus import Corpus
from reviewer_proxy.learn.gate import Gate
from reviewer_proxy.learn.workshop import Workshop
from reviewer_proxy.store.history import live_credits
from reviewer_proxy.store.shelf import Shelf
from reviewer_proxy.telemetry.events import ignore
from reviewer_proxy.upstream.backends import load_api, open_client
from reviewer_proxy.upstream.cache import Cache, open_cache
from reviewer_proxy.upstream.offline import ChatModel


async def catalogues_of(config: Config) -> dict[str, Catalogue]:
    """Needs no upstream's credentials."""
    async with open_client() as client:
        documents = {name: each.openapi for name, each in config.tools.items() if each.openapi}
        return {name: (await load_api(each, client)).catalogue for name, each in documents.items()}


async def work(
    learner: Callable[[Workshop], Awaitable[None]],
    config: Config,
    files: Sequence[Path],
    cache: Cache | None,
) -> None:
    async with contextlib.AsyncExitStack() as stack:
        engine = stack.enter_context(opened_store(config))
        # Always some cache, so that a run which is interrupted can resume.
        cache = cache or stack.enter_context(open_cache(config.store.answers, batch=False))
        reviewers = await stack.enter_async_context(open_reviewers(config, cache=cache))
        await reviewers.refresh(shelf := Shelf(engine))
        teacher, agent = None, None
        if settings := config.teaching_model:
            teacher = await open_cached(settings, "teacher", ignore, cache, stack)
        if config.agent:
            agent = ChatModel(config.agent, "agent", cache)
            stack.push_async_callback(agent.aclose)
        await learner(
            Workshop(
                config=config,
                corpus=Corpus(engine, await catalogues_of(config), files),
                gate=Gate(
                    shelf, reviewers, config.learn, cache, shelf.in_force().erasures, whoami()
                ),
                teacher=teacher,
                agent=agent,
                live_credits=partial(live_credits, engine),
                say=click.echo,
                progress=progress,
            )
        )
