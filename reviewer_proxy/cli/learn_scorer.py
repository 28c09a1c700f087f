"""Runs `learn scorer`."""

import contextlib
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from reviewer_proxy import app
from reviewer_proxy.cli.progress import progress
from reviewer_proxy.config.model import Config
from reviewer_proxy.domain.errors import SetupError
from reviewer_proxy.evaluate.cases import Case
from reviewer_proxy.evaluate.datasets import read_cases
from reviewer_proxy.evaluate.stored import stored_cases
from reviewer_proxy.knowledge.bundle import SCORER
from reviewer_proxy.learn.scorer import FEWEST_DRAFTS, Sample, sample_of, train
from reviewer_proxy.review.scorer.encoder import Encoder
from reviewer_proxy.review.scorer.weights import Weights
from reviewer_proxy.store.records import Store


async def learn_scorer(config: Config, files: Sequence[Path], out: Path) -> None:
    cases: Iterable[Case] = (case for path in files for case in read_cases(path))
    async with contextlib.AsyncExitStack() as stack:
        if config.store.path.exists():
            store = await stack.enter_async_context(contextlib.aclosing(Store(config.store.path)))
            backends, *_ = await stack.enter_async_context(app.open_upstreams(config))
            catalogues = {name: each.api.catalogue for name, each in backends.items() if each.api}
            cases = itertools.chain(cases, stored_cases(store, catalogues, with_verdicts=True))
        current, samples = await _inspect(config, cases)

    weights, trials = train(samples, current)
    if not trials:
        usable = sum(bool(parts) for sample in samples for parts in sample.parts)
        raise SetupError(
            f"too few labels: it takes {FEWEST_DRAFTS} drafts from five sessions or groups, each "
            f"with its conversation and its tools' descriptions, and there are {usable}"
        )
    for trial in trials:
        click.echo(
            f"{trial.stage} turns, cross-validated: above risk {trial.max_risk:g} it catches "
            f"{trial.caught} of {trial.wrong} wrong drafts that the checks pass, and blocks "
            f"{trial.blocked} of {trial.right} right ones."
        )
    try:
        out.write_text(weights.as_text() + "\n", "utf-8")
    except OSError as error:
        raise SetupError(f"{out}: {error.strerror}") from None
    click.echo(f"Wrote {out}. To use it, name it as `weights` under [scorer].")


async def _inspect(config: Config, cases: Iterable[Case]) -> tuple[Weights, list[Sample]]:
    samples = []
    scorer = config.scorer.model_copy(update={"enabled": False})
    checks_only = config.model_copy(update={"reviewer": None, "scorer": scorer})
    async with app.open_reviewers(checks_only) as (chain, _, handlings, bundle, _):
        current = Weights.parse(bundle.files[SCORER], scorer.weights)
        encode = Encoder(scorer.encoder or current.encoder)
        with progress("Reading drafts") as advance:
            for case in cases:
                if sample := await sample_of(case, chain, handlings, encode):
                    samples.append(sample)
                advance()
    return current, samples
