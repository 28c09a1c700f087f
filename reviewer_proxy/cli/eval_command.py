"""The `eval` command."""

from pathlib import Path
from typing import Any

import click

from reviewer_proxy.cli.common import FILE, NEW_FILE, config_option, load, run, with_cache

_SHARE = click.FloatRange(0, 1)


@click.command("eval")
@click.argument("files", nargs=-1, type=FILE)
@config_option
@click.option("--against", type=FILE, help="A second config, to show side by side.")
@click.option("--bundle", default="current", help="A bundle's version, in place of the active one.")
@click.option("--against-bundle", help="A second bundle, to show side by side.")
@click.option(
    "--sample", type=click.IntRange(2), help="Draw this many turns, up to half of them wrong."
)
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
    files: tuple[Path, ...],
    config: Path | None,
    against: Path | None,
    bundle: str,
    against_bundle: str | None,
    **options: Any,
) -> None:
    """Replay labelled FILES, or else the store's test split, through the review chain."""
    from reviewer_proxy.cli.evaluate import Evaluation, Side
    from reviewer_proxy.evaluate.report import Thresholds

    sides = [(config, bundle)]
    if against or against_bundle:
        sides.append((against or config, against_bundle or bundle))
    names = (f"{path or 'defaults'} {version}".removesuffix(" current") for path, version in sides)
    configs = {
        name: Side(load(p), version) for name, (p, version) in zip(names, sides, strict=True)
    }
    thresholds = Thresholds(*map(options.pop, Thresholds._fields))
    evaluation = Evaluation(list(dict.fromkeys(files)), **options)
    if failures := run(evaluation.run(configs, thresholds)):
        raise click.ClickException("\n".join(failures))
