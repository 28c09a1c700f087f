"""Runs `learn contracts`."""

import contextlib
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import click
import msgspec

from reviewer_proxy.config.model import Config
from reviewer_proxy.domain.errors import SetupError
from reviewer_proxy.evaluate.traces import Trace, read_traces, stored_traces
from reviewer_proxy.learn.contracts import mine
from reviewer_proxy.store.records import Store


async def learn_contracts(config: Config, files: Sequence[Path], out: Path) -> None:
    traces: Iterable[Trace] = (trace for path in files for trace in read_traces(path))
    async with contextlib.AsyncExitStack() as stack:
        if config.store.path.exists():
            store = await stack.enter_async_context(contextlib.aclosing(Store(config.store.path)))
            traces = itertools.chain(traces, stored_traces(store))
        mined = mine(traces)
    if not mined:
        raise SetupError("too few traces: a tool needs results from four sessions or groups")
    try:
        out.write_bytes(msgspec.json.format(msgspec.json.encode(mined), indent=1) + b"\n")
    except OSError as error:
        raise SetupError(f"{out}: {error.strerror}") from None
    click.echo(f"Wrote contracts for {', '.join(mined)} to {out}.")
    click.echo("To use them, name the file as `mined_contracts` under [review].")
