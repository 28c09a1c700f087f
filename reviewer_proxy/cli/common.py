"""What the commands share. Nothing heavy is imported until a command runs."""

from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from reviewer_proxy.config.model import Config

_T = TypeVar("_T")

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
config_option = click.option("--config", type=FILE, help="The TOML config file.")


def load(path: Path | None, *, quiet: bool = False) -> "Config":
    from reviewer_proxy.config.load import load_config
    from reviewer_proxy.config.model import Log
    from reviewer_proxy.telemetry.logs import configure_logs

    config = load_config(path)
    configure_logs(Log(level="error") if quiet else config.log)
    return config


def run(work: Coroutine[Any, Any, _T]) -> _T:
    import uvloop

    return uvloop.run(work)
