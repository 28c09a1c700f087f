"""What the commands share. Nothing heavy is imported until a command runs."""

import contextlib
import functools
import getpass
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from reviewer_proxy.core.errors import SetupError

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from reviewer_proxy.clients.batch import Cache
    from reviewer_proxy.config.settings import Config

_T = TypeVar("_T")

WAITING_FOR_ANSWERS = 3

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
config_file_option = click.option("--config", type=FILE, help="The TOML config file.")


def config_option(command: Callable[..., _T]) -> Callable[..., _T]:
    """For a command that works on one tenant's store. `load` finds which."""
    tenant_option = click.option(
        "--tenant",
        expose_value=False,
        callback=lambda context, _, name: context.meta.update(tenant=name),
        help="Use this tenant's store, and not the default one's.",
    )
    return config_file_option(tenant_option(command))


def load(path: Path | None, *, quiet: bool = False) -> "Config":
    from reviewer_proxy.config.load import load_config
    from reviewer_proxy.config.settings import LogConfig
    from reviewer_proxy.reviewers import skip_cels_command_line
    from reviewer_proxy.telemetry.logs import configure_logs

    if path is None and not quiet and Path("config.toml").exists():
        click.echo("Using the defaults. For the file here, add --config config.toml.", err=True)
    config = load_config(path)
    skip_cels_command_line()
    configure_logs(LogConfig(level="error") if quiet else config.log)
    if tenant := (click.get_current_context().meta.get("tenant") or "").lower():
        if tenant not in config.tenants:
            raise SetupError(f"no key has that tenant; there are: {', '.join(config.tenants)}")
        return config.with_store(config.store.of(tenant))
    return config


@contextlib.contextmanager
def opened_store(config: "Config", *, existing: bool = False) -> Iterator["Engine"]:
    from sqlalchemy.exc import DBAPIError

    from reviewer_proxy.store.database import cause_of, open_database

    if existing and not config.store.exists:
        raise SetupError(f"there is no store at {config.store.name}; give the proxy's --config")
    engine = open_database(config.store)
    try:
        yield engine
    except DBAPIError as error:
        raise SetupError(f"cannot use the store {config.store.name}: {cause_of(error)}") from None
    finally:
        engine.dispose()


def whoami() -> str:
    """For the audit log."""
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        return f"{getpass.getuser()} (command line)"
    return "command line"


def run(work: Coroutine[Any, Any, _T]) -> _T:
    import uvloop

    return uvloop.run(work)


@contextlib.contextmanager
def progress(doing: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """A bar on standard error, which vanishes when the work is done."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(doing, total=total)
        yield lambda: bar.advance(task)


def with_cache(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command a `cache`. While that `is_waiting`, it should report no metrics."""

    @click.option("--cache", type=FOLDER, help="Keep the models' answers here, and reuse them.")
    @click.option(
        "--batch",
        type=FOLDER,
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
    from reviewer_proxy.clients.batch import open_cache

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
