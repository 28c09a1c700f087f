"""The options by which any offline command keeps answers and works through batch files."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from reviewer_proxy.cli.common import FILE

if TYPE_CHECKING:
    from reviewer_proxy.upstream.cache import Cache

WAITING_FOR_ANSWERS = 3

_FOLDER = click.Path(file_okay=False, path_type=Path)


def with_cache(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command a `cache`. While that `is_waiting`, it should report no figures."""

    @click.option("--cache", type=_FOLDER, help="Keep the models' answers here, and reuse them.")
    @click.option(
        "--batch",
        type=_FOLDER,
        help="As --cache, but ask no model: write the unanswered requests as OpenAI Batch files.",
    )
    @click.option(
        "--answers",
        multiple=True,
        type=FILE,
        help="Take this Batch output file into the cache first; repeat it for several.",
    )
    @functools.wraps(command)
    def run(cache: Path | None, batch: Path | None, answers: tuple[Path, ...], **more: Any) -> None:
        if cache and batch:
            raise click.UsageError("give --cache or --batch, not both")
        if folder := cache or batch:
            with _opened(folder, answers, batch=bool(batch)) as opened:
                command(cache=opened, **more)
        elif answers:
            raise click.UsageError("--answers needs --batch or --cache, to keep them in")
        else:
            command(cache=None, **more)

    return run


@contextlib.contextmanager
def _opened(folder: Path, answers: tuple[Path, ...], *, batch: bool) -> Iterator["Cache"]:
    from reviewer_proxy.upstream.cache import open_cache

    with open_cache(folder, batch=batch) as cache:
        for path in answers:
            answered, failed = cache.take_in(path)
            click.echo(f"{path}: took in {answered} answers; {failed} requests failed", err=True)
        yield cache
    if cache.unusable:
        click.echo(f"{cache.unusable} answers were not what was asked for", err=True)
    if cache.requests and cache.is_waiting:
        for path, count in cache.requests.counts.items():
            click.echo(f"{path}: {count} requests need answers", err=True)
        click.echo("Run this command again with --answers OUTPUT_FILE.", err=True)
        raise SystemExit(WAITING_FOR_ANSWERS)
