"""The commands that work on recorded traffic."""

from pathlib import Path
from typing import Any

import click

from reviewer_proxy.cli.batch import with_cache
from reviewer_proxy.cli.common import FILE, NEW_FILE, config_option, load, run
from reviewer_proxy.domain.errors import needing_extra

_SHARE = click.FloatRange(0, 1)


@click.command("eval")
@click.argument("files", nargs=-1, required=True, type=FILE)
@config_option
@click.option("--against", type=FILE, help="A second config, to show side by side.")
@click.option(
    "--strategy",
    type=click.Choice(["progressive", "select", "grade"]),
    help="In place of the config's. With select or grade, a case's drafts compete.",
)
@click.option(
    "--model",
    "models",
    multiple=True,
    help="Take only this model's recorded drafts; repeat it. The first gives the first draft.",
)
@click.option("--only", type=click.Choice(["read", "write"]), help="Take only calls labelled so.")
@click.option(
    "--by", multiple=True, type=click.Choice(["tool", "error", "kind"]), help="Add a breakdown."
)
@click.option("--worst", default=0, type=click.IntRange(0), help="Show this many of each mistake.")
@click.option("--plot", type=NEW_FILE, help="Draw catch against false blocks, as SVG, PNG or PDF.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the tables.")
@click.option("--min-catch", type=_SHARE, help="Exit 1 if the pooled catch rate is lower.")
@click.option("--max-false-block", type=_SHARE, help="Exit 1 if the false-block rate is higher.")
@click.option("--min-helpfulness", type=_SHARE, help="Exit 1 if helpfulness is lower.")
@click.option("--max-harmfulness", type=_SHARE, help="Exit 1 if harmfulness is higher.")
@with_cache
def evaluate(
    files: tuple[Path, ...], config: Path | None, against: Path | None, **options: Any
) -> None:
    """Replay labelled cases and episodes through the review chain."""
    from reviewer_proxy.cli.evaluate import Evaluation
    from reviewer_proxy.evaluate.report import Thresholds

    configs = {str(config or "defaults"): load(config)}
    if against:
        configs[str(against)] = load(against)
    thresholds = Thresholds(*map(options.pop, Thresholds._fields))
    evaluation = Evaluation(list(dict.fromkeys(files)), **options)
    if failures := run(evaluation.run(configs, thresholds)):
        raise click.ClickException("\n".join(failures))


@click.group()
def learn() -> None:
    """Learn from labelled traffic."""


@learn.command()
@click.argument("files", nargs=-1, type=FILE)
@config_option
@click.option("--out", type=NEW_FILE, default="scorer.json", help="Where to write the weights.")
def scorer(files: tuple[Path, ...], config: Path | None, out: Path) -> None:
    """Retrain the scorer on the store's labels and model verdicts, and on labelled FILES."""
    with needing_extra("scorer"):
        from reviewer_proxy.cli.learn_scorer import learn_scorer

    run(learn_scorer(load(config), files, out))


@learn.command()
@click.argument("files", nargs=-1, type=FILE)
@config_option
@click.option("--out", type=NEW_FILE, default="contracts.json", help="Where to write them.")
def contracts(files: tuple[Path, ...], config: Path | None, out: Path) -> None:
    """Mine contracts and recoveries from the store's sessions, and from the episodes in FILES."""
    from reviewer_proxy.cli.learn_contracts import learn_contracts

    run(learn_contracts(load(config), files, out))
