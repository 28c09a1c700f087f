"""The commands that show bundles, and move between them."""

from contextlib import AbstractContextManager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from reviewer_proxy.cli.common import FOLDER, config_option, load, opened_store, whoami
from reviewer_proxy.core.errors import SetupError

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from reviewer_proxy.admin.queries.bundles import Moved
    from reviewer_proxy.core.learning import GateAttempt

_version = click.argument("version", default="latest")


@click.group()
def bundles() -> None:
    """Show and switch bundles. A VERSION is a hash, `latest`, `current` or `shipped`."""


@bundles.command("list")
@config_option
def list_(config: Path | None) -> None:
    """List each attempt at the gate, oldest first."""
    from reviewer_proxy.admin.queries.bundles import listing

    with _store(config) as engine:
        found = listing(engine)
    for attempt in found.attempts:
        click.echo(_line(attempt))
    click.echo(f"Active: {found.in_force}")


@bundles.command()
@_version
@config_option
def show(version: str, config: Path | None) -> None:
    """Show a bundle's learned files, and its metrics at the gate."""
    from reviewer_proxy.admin.queries.bundles import describe
    from reviewer_proxy.prompting.memories import as_json

    with _store(config) as engine:
        found = describe(engine, version)
    shown = ("version", "in_force", "files", "attempts")
    click.echo(as_json({name: getattr(found, name) for name in shown}), nl=False)


@bundles.command()
@_version
@click.argument("other", required=False)
@config_option
def diff(version: str, other: str | None, config: Path | None) -> None:
    """Show what VERSION changed from its parent, or how OTHER differs from VERSION."""
    from reviewer_proxy.admin.queries.bundles import describe

    with _store(config) as engine:
        found = describe(engine, other, version) if other else describe(engine, version)
    click.echo(found.diff, nl=False)


@bundles.command()
@click.argument("version")
@click.option(
    "--force", is_flag=True, help="Even if the gate refused it, or it undoes a later change."
)
@config_option
def promote(version: str, force: bool, config: Path | None) -> None:
    """Apply a proposal to the active bundle, or go back to an earlier bundle."""
    from reviewer_proxy.admin.queries.bundles import promote

    with _store(config) as engine:
        _report(promote(engine, whoami(), version, force=force))


@bundles.command()
@config_option
def rollback(config: Path | None) -> None:
    """Go back to the bundle that was active before the last promotion."""
    from reviewer_proxy.admin.queries.bundles import roll_back

    with _store(config) as engine:
        _report(roll_back(engine, whoami()))


@bundles.command()
@click.argument("memory")
@config_option
def retire(memory: str, config: Path | None) -> None:
    """Activate a copy of the active bundle without the memory with this id."""
    from reviewer_proxy.admin.queries.bundles import retire

    with _store(config) as engine:
        _report(retire(engine, whoami(), memory))


@bundles.command()
@click.argument("version")
@click.argument("folder", type=FOLDER)
@config_option
def export(version: str, folder: Path, config: Path | None) -> None:
    """Write a bundle, and the wiki beside it, as readable files."""
    from reviewer_proxy.prompting.bundle import shipped_files
    from reviewer_proxy.prompting.memories import as_files
    from reviewer_proxy.store.bundles import BundleRepository

    with _store(config) as engine:
        repository = BundleRepository(engine)
        version = repository.resolve(version)
        files = shipped_files() | repository.files(version)
        files |= {f"wiki/{name}": text for name, text in as_files(repository.wiki()).items()}
    # Files of another bundle, or of an erased user, would pass for part of this one.
    if folder.exists() and any(folder.iterdir()):
        raise SetupError(f"{folder} is not empty; name a new folder")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    click.echo(f"Wrote {len(files)} files of {version} to {folder}.")


def _store(config: Path | None) -> AbstractContextManager["Engine"]:
    """With no config, a missing store means the wrong folder."""
    return opened_store(load(config), existing=config is None)


def _report(moved: "Moved") -> None:
    for warning in moved.warnings:
        click.echo(warning, err=True)
    click.echo(f"Active: {moved.in_force}")


def _line(attempt: "GateAttempt") -> str:
    when = datetime.fromtimestamp(attempt.created_at, UTC).strftime("%Y-%m-%d %H:%M")
    return f"{attempt.version}  {when}  {attempt.learner}  {attempt.status}: {attempt.reason}"
