"""The `reviewer-proxy` command. Each command imports only what it needs, to start quickly."""

from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from reviewer_proxy.cli.batch import with_cache
from reviewer_proxy.domain.agents import SPELLINGS
from reviewer_proxy.domain.errors import SetupError

if TYPE_CHECKING:
    from reviewer_proxy.config.model import Config
    from reviewer_proxy.domain.reviewer import StrategyName
    from reviewer_proxy.upstream.cache import Cache

_T = TypeVar("_T")
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_config_option = click.option("--config", type=_FILE, help="The TOML config file.")


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SetupError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands)
@click.version_option(package_name="reviewer-proxy")
def main() -> None:
    """Review an AI agent's tool calls, and forward only the approved ones."""


@main.command()
@_config_option
def serve(config: Path | None) -> None:
    """Run the proxy."""
    from reviewer_proxy import app

    _run(app.serve(_load(config)))


@main.command()
@_config_option
def check(config: Path | None) -> None:
    """Validate the config, reach each backend, and try each model on a good and a bad call."""
    from reviewer_proxy.cli.check import print_checkup

    if not _run(print_checkup(_load(config))):
        raise SystemExit(1)


@main.command("eval")
@click.argument("files", nargs=-1, required=True, type=_FILE)
@_config_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
@click.option(
    "--strategy",
    type=click.Choice(["progressive", "select", "grade"]),
    help="In place of the config's. With select or grade, a case's drafts also compete.",
)
@click.option(
    "--model",
    "models",
    multiple=True,
    help="Let this model's recorded draft compete; repeat it. The first gives the first draft.",
)
@with_cache
def evaluate(
    files: tuple[Path, ...],
    config: Path | None,
    as_json: bool,
    strategy: "StrategyName | None",
    models: tuple[str, ...],
    cache: "Cache | None",
) -> None:
    """Replay labelled cases and episodes through the review chain."""
    from reviewer_proxy.cli.evaluate import print_evaluation

    settings = _load(config)
    strategy = strategy or settings.review.strategy
    if models and strategy == "progressive":
        raise click.UsageError("--model needs --strategy select or grade")
    if not _run(print_evaluation(settings, files, strategy, models, as_json, cache)):
        raise click.ClickException("the reviewer was unavailable for some drafts, left out above")


@main.command()
@click.option("--config", type=_FILE, help="Take the reviewer model from this config file.")
def demo(config: Path | None) -> None:
    """Play a scripted agent against a small backend, through the proxy."""
    from reviewer_proxy.demo.play import play

    _run(play(_load(config, quiet=True).reviewer))


@main.command(context_settings={"allow_interspersed_args": False})
@_config_option
@click.option("--name", default="stdio", help="The server's name in records, rules and settings.")
@click.argument("command", nargs=-1, required=True)
def mcp(config: Path | None, name: str, command: tuple[str, ...]) -> None:
    """Wrap the stdio MCP server that COMMAND starts, and review its calls."""
    from reviewer_proxy import app
    from reviewer_proxy.config.model import Store

    settings = _load(config)
    if config is None:  # Clients start servers in all sorts of folders, some read-only.
        folder = Path(click.get_app_dir("reviewer-proxy"))
        folder.mkdir(parents=True, exist_ok=True)
        store = Store(url=f"sqlite:///{folder / 'reviewer-proxy.db'}")
        settings = settings.model_copy(update={"store": store})
    _run(app.wrap_mcp_server(settings, name, command))


@main.command()
@click.argument("agent", type=click.Choice(list(SPELLINGS)))
@click.option("--config", type=click.Path(path_type=Path), help="Take the address from this file.")
@click.option("--url", envvar="REVIEWER_PROXY_URL", help="The running proxy's address.")
@click.option(
    "--timeout", default=50.0, help="Seconds to wait. Keep it under the agent's own limit."
)
def hook(agent: str, config: Path | None, url: str | None, timeout: float) -> None:
    """Be a coding agent's pre-tool hook. If the proxy gives no verdict, the tool is blocked."""
    from reviewer_proxy.cli.hook import run_hook

    run_hook(SPELLINGS[agent], config, url, timeout)


def _load(path: Path | None, *, quiet: bool = False) -> "Config":
    from reviewer_proxy.config.load import load_config
    from reviewer_proxy.config.model import Log
    from reviewer_proxy.telemetry.logs import configure_logs

    config = load_config(path)
    configure_logs(Log(level="error") if quiet else config.log)
    return config


def _run(work: Coroutine[Any, Any, _T]) -> _T:
    import uvloop

    return uvloop.run(work)
