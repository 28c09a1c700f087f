"""The commands that show bundles, move between them, and erase a user."""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from reviewer_proxy.cli.common import config_option, load
from reviewer_proxy.domain.errors import SetupError

if TYPE_CHECKING:
    from reviewer_proxy.domain.learning import Attempt
    from reviewer_proxy.store.shelf import Shelf

_version = click.argument("version", default="latest")


@click.group()
def bundles() -> None:
    """Show and switch bundles. A VERSION is a hash, `latest`, `current` or `shipped`."""


@bundles.command("list")
@config_option
def list_(config: Path | None) -> None:
    """List each attempt at the gate, oldest first."""
    with _shelf(config) as shelf:
        for attempt in shelf.attempts():
            click.echo(_line(attempt))
        click.echo(f"In force: {shelf.in_force().version}")


@bundles.command()
@_version
@config_option
def show(version: str, config: Path | None) -> None:
    """Show a bundle's learned files, and its figures at the gate."""
    from reviewer_proxy.knowledge.lessons import as_json

    with _shelf(config) as shelf:
        version = shelf.resolve(version)
        attempts = [each for each in shelf.attempts() if each.version == version]
        in_force = shelf.in_force().version == version
        fields = {"version": version, "in_force": in_force, "files": sorted(shelf.files(version))}
        click.echo(as_json(fields | {"attempts": attempts}), nl=False)


@bundles.command("diff")
@_version
@click.argument("other", required=False)
@config_option
def diff_(version: str, other: str | None, config: Path | None) -> None:
    """Show what VERSION changed from its parent, or how OTHER differs from VERSION."""
    from reviewer_proxy.knowledge.bundle import diff, shipped_files

    with _shelf(config) as shelf:
        version = shelf.resolve(version)
        parents = (each.parent for each in reversed(shelf.attempts()) if each.version == version)
        pair = (version, shelf.resolve(other)) if other else (next(parents, version), version)
        before, after = (shipped_files() | shelf.files(each) for each in pair)
        click.echo(diff(before, after), nl=False)


@bundles.command()
@click.argument("version")
@click.option("--force", is_flag=True, help="Even if the gate refused it.")
@config_option
def promote(version: str, force: bool, config: Path | None) -> None:
    """Put a bundle in force. Running proxies take it up within a second or two."""
    with _shelf(config) as shelf:
        version = shelf.resolve(version)
        last = next((e for e in reversed(shelf.attempts()) if e.version == version), None)
        if last and last.status == "refused" and not force:
            raise SetupError(f"the gate refused {version}: {last.reason}. --force overrules it")
        if last and last.status == "untested":
            click.echo(f"The gate did not test it: {last.reason}.", err=True)
        if last and shelf.in_force().version not in (last.parent, version):
            click.echo(
                f"It was made from {last.parent}, and lacks what was learned since.", err=True
            )
        shelf.promote(version)
        click.echo(f"In force: {version}")


@bundles.command()
@config_option
def rollback(config: Path | None) -> None:
    """Go back to the bundle that was in force before the last promotion."""
    with _shelf(config) as shelf:
        click.echo(f"In force: {shelf.roll_back()}")


@bundles.command()
@click.argument("version")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@config_option
def export(version: str, folder: Path, config: Path | None) -> None:
    """Write a bundle, and the wiki beside it, as readable files."""
    from reviewer_proxy.knowledge.bundle import shipped_files
    from reviewer_proxy.learn.wiki import as_files

    with _shelf(config) as shelf:
        version = shelf.resolve(version)
        files = shipped_files() | shelf.files(version)
        files |= {f"wiki/{name}": text for name, text in as_files(shelf.wiki()).items()}
    try:
        # Files of another bundle, or of an erased user, would pass for part of this one.
        if folder.exists() and any(folder.iterdir()):
            raise SetupError(f"{folder} is not empty; name a new folder")
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "utf-8")
    except OSError as error:
        raise SetupError(f"{folder}: {error.strerror}") from None
    click.echo(f"Wrote {len(files)} files of {version} to {folder}.")


@click.command("erase")
@click.argument("user")
@config_option
def erase_(user: str, config: Path | None) -> None:
    """Delete a user's records and traces, and whatever was learned from them alone."""
    from reviewer_proxy.cli.workshop import opened_store
    from reviewer_proxy.store.erasure import erase

    with opened_store(load(config)) as engine:
        reviews, traces, learned = erase(engine, user)
    click.echo(f"Erased {reviews} reviews, {traces} imported traces and {learned} learned texts.")


@contextlib.contextmanager
def _shelf(config: Path | None) -> Iterator["Shelf"]:
    from reviewer_proxy.cli.workshop import opened_store
    from reviewer_proxy.store.shelf import Shelf

    with opened_store(load(config)) as engine:
        yield Shelf(engine)


def _line(attempt: "Attempt") -> str:
    when = datetime.fromtimestamp(attempt.created_at, UTC).strftime("%Y-%m-%d %H:%M")
    return f"{attempt.version}  {when}  {attempt.learner}  {attempt.status}: {attempt.reason}"
