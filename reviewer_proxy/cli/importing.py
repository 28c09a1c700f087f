"""The `import` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from reviewer_proxy.cli.common import FILE, config_option, load, opened_store

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from reviewer_proxy.config.model import Config


@click.command("import")
@click.argument("files", nargs=-1, required=True, type=FILE)
@config_option
def import_traces(files: tuple[Path, ...], config: Path | None) -> None:
    """Store the traces in FILES: cases, episodes, transcripts, Langfuse or OpenTelemetry."""
    settings = load(config)
    with opened_store(settings) as engine:
        clean = [_import_file(engine, path, settings) for path in files]
    if not all(clean):
        raise SystemExit(1)


def _import_file(engine: "Engine", path: Path, config: "Config") -> bool:
    """Returns whether all of it could be used."""
    import msgspec

    from reviewer_proxy.cli.progress import progress
    from reviewer_proxy.evaluate.datasets import parse_trace
    from reviewer_proxy.evaluate.importers.files import read_file
    from reviewer_proxy.review.handling import overrides_of
    from reviewer_proxy.store.traces import add_traces

    read = bad = 0

    def complain(place: str, cause: str) -> None:
        nonlocal bad
        bad += 1
        click.echo(f"{place}: {cause}", err=True)

    def lines() -> Iterator[tuple[dict[str, Any], str]]:
        nonlocal read
        with progress("Importing") as advance:
            for line in read_file(path, complain):
                read += 1
                advance()
                yield line, parse_trace(msgspec.json.encode(line), "").group

    added = add_traces(engine, lines(), overrides_of(config))
    skipped = f", {bad} bad" if bad else ""
    click.echo(f"{path}: {added} added, {read - added} already there{skipped}")
    if not (read or bad):
        complain(str(path), "no conversation found; an export must include the models' messages")
    return not bad
