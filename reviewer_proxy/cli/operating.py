"""The commands for those who run the proxy: keys, backups, erasure, imports and exports."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from reviewer_proxy.cli.common import (
    FILE,
    FOLDER,
    NEW_FILE,
    config_option,
    load,
    opened_store,
    progress,
    run,
    whoami,
)
from reviewer_proxy.core.errors import SetupError

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from reviewer_proxy.config.settings import Config

_SPLITS = ("learn", "gate", "test")


@click.command()
@click.argument("name")
@click.option(
    "--role", default="agent", type=click.Choice(["agent", "admin", "annotator", "metrics"])
)
@click.option("--tenant", default="default", help="Whose records it reads and writes.")
def key(name: str, role: str, tenant: str) -> None:
    """Make a key. Its settings go to standard output, and the key itself to standard error."""
    from pydantic import ValidationError

    from reviewer_proxy.config.settings import Config
    from reviewer_proxy.core.secrets.masker import new_key
    from reviewer_proxy.web.keys import digest_of

    made = new_key()
    settings = {"role": role, "tenant": tenant, "sha256": digest_of(made)}
    try:
        Config.model_validate({"keys": {name: settings}})
    except ValidationError:
        raise SetupError("a name or tenant is made of letters, digits, - and _") from None
    click.echo("\n".join([f"\n[keys.{name}]", *(f'{k} = "{v}"' for k, v in settings.items())]))
    click.echo(f"The key, which is kept nowhere else: {made}", err=True)


@click.command()
@config_option
def console(config: Path | None) -> None:
    """Print the store's own admin key, and a link that signs in with it."""
    from reviewer_proxy.store.reading import local_key

    settings = load(config)
    if settings.has_admin_key(settings.store.tenant):
        raise SetupError("the config has an admin's key, so sign in with that")
    with opened_store(settings, existing=True) as engine, engine.connect() as connection:
        secret, server = local_key(connection), settings.server
    admin_url = server.admin_url or server.url(server.admin_host, server.admin_port)
    click.echo(f"Sign in: {admin_url}/console/sign-in#{secret}\nKey: {secret}")


@click.command()
@click.argument("dataset", type=click.Choice(["golden", "calibration", "steps", "repaired"]))
@click.option("--split", type=click.Choice(_SPLITS), help="Only this split.")
@click.option(
    "--out",
    type=FOLDER,
    help="Write DATASET-SPLIT.jsonl files to this folder, and not to standard output.",
)
@config_option
def export(dataset: Any, split: str | None, out: Path | None, config: Path | None) -> None:
    """Write people's labels as a dataset, in JSON Lines."""
    from reviewer_proxy.admin.queries.exports import export
    from reviewer_proxy.clients.backends import load_toolsets
    from reviewer_proxy.store.decisions import add_audit_entry

    settings = load(config)
    counts = dict.fromkeys([split] if split else _SPLITS, 0)
    toolsets = run(load_toolsets(settings))
    with contextlib.ExitStack() as stack:
        engine = stack.enter_context(opened_store(settings, existing=True))
        with engine.begin() as connection:
            add_audit_entry(connection, whoami(), "exported", dataset)
        files = dict.fromkeys(counts, sys.stdout.buffer)
        if out:
            out.mkdir(parents=True, exist_ok=True)
            files = {
                n: stack.enter_context((out / f"{dataset}-{n}.jsonl").open("wb")) for n in counts
            }
        for name, line in export(stack.enter_context(engine.connect()), dataset, toolsets):
            if name in counts:
                files[name].write(line)
                counts[name] += 1
    click.echo(
        f"{dataset}: " + ", ".join(f"{n} lines for {k}" for k, n in counts.items()), err=True
    )
    if not any(counts.values()):
        wanted = "annotations with a correction" if dataset == "repaired" else "people's labels"
        click.echo(f"It is made from {wanted}, which the console takes.", err=True)


@click.command()
@click.argument("file", type=NEW_FILE)
@config_option
def backup(file: Path, config: Path | None) -> None:
    """Copy the store into a new SQLite FILE. Proxies can keep running."""
    from reviewer_proxy.config.settings import StoreConfig
    from reviewer_proxy.store.backup import copy_store

    settings, unfinished = load(config), Path(f"{file}.partial")
    if file.exists():
        raise SetupError(f"{file} exists; name a new file")
    try:
        copy = settings.with_store(StoreConfig.in_file(unfinished))
        with opened_store(settings, existing=True) as source, opened_store(copy) as target:
            count = copy_store(source, target)
        unfinished.rename(file)
    finally:
        unfinished.unlink(missing_ok=True)
    click.echo(f"Copied {count} reviews, and all that goes with them, to {file}.")


@click.command()
@click.argument("file", type=FILE)
@config_option
def restore(file: Path, config: Path | None) -> None:
    """Copy a backup into the config's store, which must be empty."""
    from reviewer_proxy.config.settings import StoreConfig
    from reviewer_proxy.store.backup import copy_store

    settings = load(config)
    if not file.stat().st_size:
        raise SetupError(f"{file} is empty")
    copy = settings.with_store(StoreConfig.in_file(file))
    with opened_store(copy) as source, opened_store(settings) as target:
        count = copy_store(source, target)
    click.echo(f"Restored {count} reviews to {settings.store.name}.")


@click.command()
@click.argument("user")
@config_option
def erase(user: str, config: Path | None) -> None:
    """Delete a user's records and traces, and whatever was learned from them alone."""
    from reviewer_proxy.store.erasure import erase

    settings = load(config)
    with opened_store(settings, existing=True) as engine:
        gone = erase(engine, settings.store.answers, user, whoami())
    click.echo(
        f"Erased {gone.reviews} reviews, {gone.traces} imported traces and "
        f"{gone.learned} learned texts."
    )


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

    from reviewer_proxy.evaluate.datasets import parse_trace
    from reviewer_proxy.evaluate.importers.files import read_file
    from reviewer_proxy.reviewers.tool_policy import overrides_of
    from reviewer_proxy.store.history import add_traces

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
