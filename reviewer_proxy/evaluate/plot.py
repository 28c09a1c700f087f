"""Draws the catch rate against the false-block rate."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from reviewer_proxy.core.errors import SetupError
from reviewer_proxy.evaluate.replay import Judged
from reviewer_proxy.evaluate.report import curve, score

_NARROWEST = 0.1


def plot(path: Path, configs: Mapping[str, Sequence[Judged]]) -> None:
    """A line for every limit on risk, and a dot with intervals for each config as it is."""
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.add_subplot(xlabel="Right drafts blocked", ylabel="Wrong drafts caught")
    widest = _NARROWEST
    for name, drafts in configs.items():
        points, found = curve(drafts), score(drafts)
        across, up = [p.false_block_rate for p in points], [p.catch_rate for p in points]
        [line] = axes.step(across, up, where="post", label=name.replace("$", r"\$"))
        if (x := found.false_block_rate) and (y := found.catch_rate):
            yerr, xerr = [[[max(0, r.value - r.low)], [max(0, r.high - r.value)]] for r in (y, x)]
            axes.errorbar(
                x.value, y.value, yerr, xerr, fmt="o", color=line.get_color(), clip_on=False
            )
            widest = max(widest, x.high)
    axes.set(xlim=(0, widest), ylim=(0, 1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    try:
        figure.savefig(path)
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot write the plot {path}: {error}") from None
