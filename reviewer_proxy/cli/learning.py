"""The commands that propose bundles."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from reviewer_proxy.cli.common import FILE, config_option, load, run, with_cache
from reviewer_proxy.core.errors import needing_extra

if TYPE_CHECKING:
    from reviewer_proxy.clients.batch import Cache
    from reviewer_proxy.config.settings import Config

_files = click.argument("files", nargs=-1, type=FILE)


@click.command()
@_files
@config_option
@click.option(
    "--budget", default=600, type=click.IntRange(30), help="About how many reviews to spend."
)
@with_cache
def optimize(
    files: tuple[Path, ...], config: Path | None, budget: int, cache: "Cache | None"
) -> None:
    """Tune the reviewer's prompt with GEPA, on the store's traces and any in FILES."""
    from reviewer_proxy.learn.optimize import optimize

    _work(partial(optimize, budget=budget), load(config), files, cache)


@click.group()
def learn() -> None:
    """Learn from the store's traces, and any in FILES. A gate decides what becomes active."""


@learn.command()
@_files
@config_option
@with_cache
def memories(files: tuple[Path, ...], config: Path | None, cache: "Cache | None") -> None:
    """Mine workflows and, with a model, contrast failures with successes."""
    from reviewer_proxy.learn.memories import learn_memories

    _work(learn_memories, load(config), files, cache)


@learn.command()
@_files
@config_option
@with_cache
def skills(files: tuple[Path, ...], config: Path | None, cache: "Cache | None") -> None:
    """Add to the wiki, and propose a change to one skill."""
    from reviewer_proxy.learn.skills import learn_skills

    _work(learn_skills, load(config), files, cache)


@learn.command()
@_files
@config_option
def contracts(files: tuple[Path, ...], config: Path | None) -> None:
    """Mine contracts from clean results, and recoveries from failures."""
    from reviewer_proxy.learn.contracts import learn_contracts

    _work(learn_contracts, load(config).without_models(), files, None)


@learn.command()
@_files
@config_option
def scorer(files: tuple[Path, ...], config: Path | None) -> None:
    """Retrain the scorer on labels and on the reviewer model's verdicts."""
    settings = load(config).without_models()
    with needing_extra("scorer"):
        from reviewer_proxy.learn.scorer import learn_scorer

    enabled = settings.scorer.model_copy(update={"enabled": True})
    _work(learn_scorer, settings.model_copy(update={"scorer": enabled}), files, None)


def _work(
    learner: Callable[..., Any], config: "Config", files: tuple[Path, ...], cache: "Cache | None"
) -> None:
    from reviewer_proxy.cli.learner_context import work

    run(work(learner, config, files, cache))
