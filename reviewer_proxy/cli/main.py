"""The `reviewer-proxy` command. Each command imports only what it needs, to start quickly."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from reviewer_proxy.cli import bundles, eval_command, learning, operating
from reviewer_proxy.cli.common import FILE, config_file_option, config_option, load, run
from reviewer_proxy.core.agents import SPELLINGS
from reviewer_proxy.core.errors import Conflict, NotFound, SetupError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (SetupError, NotFound, Conflict) as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            if error.filename is None:
                raise
            raise click.ClickException(f"{error.filename}: {error.strerror}") from None


@click.group(
    cls=_Commands,
    commands=[
        eval_command.evaluate,
        operating.import_traces,
        learning.learn,
        learning.optimize,
        bundles.bundles,
        operating.key,
        operating.console,
        operating.export,
        operating.backup,
        operating.restore,
        operating.erase,
    ],
)
@click.version_option(package_name="reviewer-proxy")
def main() -> None:
    """Review an AI agent's tool calls, and forward only the approved ones."""


@main.command()
@config_file_option
@click.option("--workers", default=1, type=click.IntRange(1, 256), help="How many processes serve.")
def serve(config: Path | None, workers: int) -> None:
    """Run the proxy. SIGHUP reloads the config, and SIGTERM finishes the calls under way."""
    from reviewer_proxy.config.load import load_config
    from reviewer_proxy.server.app import serve
    from reviewer_proxy.server.workers import supervise

    if workers == 1:
        run(serve(load(config), partial(load_config, config)))
    else:
        supervise(load(config), partial(load_config, config), workers)


@main.command()
@config_file_option
def check(config: Path | None) -> None:
    """Validate the config, reach each backend, and try each model on a good and a bad call."""
    from reviewer_proxy.cli.check import print_checkup

    if not run(print_checkup(load(config))):
        raise SystemExit(1)


@main.command()
@click.option("--config", type=FILE, help="Take the reviewer model from this config file.")
@click.option("--serve", is_flag=True, help="Then leave the console running, filled with traffic.")
def demo(config: Path | None, serve: bool) -> None:
    """Play a scripted agent against a small backend, through the proxy."""
    from reviewer_proxy.demo.play import play

    learn = None
    if serve:
        from reviewer_proxy.cli.learner_context import work
        from reviewer_proxy.learn.memories import learn_memories

        learn = partial(work, learn_memories, files=(), cache=None)
    run(play(load(config, quiet=True).reviewer, learn))


@main.command(context_settings={"allow_interspersed_args": False})
@config_option
@click.option("--name", default="stdio", help="The server's name in records, rules and settings.")
@click.argument("command", nargs=-1, required=True)
def mcp(config: Path | None, name: str, command: tuple[str, ...]) -> None:
    """Wrap the stdio MCP server that COMMAND starts, and review its calls."""
    from reviewer_proxy.config.settings import StoreConfig
    from reviewer_proxy.server.wrapper import wrap_mcp_server

    settings = load(config)
    if config is None:  # Clients start servers in all sorts of folders, some read-only.
        folder = Path(click.get_app_dir("reviewer-proxy"))
        folder.mkdir(parents=True, exist_ok=True)
        settings = settings.with_store(StoreConfig.in_file(folder / "reviewer-proxy.db"))
    run(wrap_mcp_server(settings, name, command))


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
