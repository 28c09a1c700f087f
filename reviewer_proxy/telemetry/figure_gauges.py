"""The label-based figures as Prometheus gauges, made afresh for each scrape."""

from collections.abc import Iterable
from typing import Any

from prometheus_client import CollectorRegistry, Gauge

from reviewer_proxy.domain.figures import Rate, Report
from reviewer_proxy.telemetry.metrics import NAMESPACE

_MEANINGS = {
    "turns": "Labelled turns: fixed, missed, stopped, kept, broken and blocked.",
    "label_coverage": "Share of all turns that are labelled.",
    "helpfulness": "Share of wrong first drafts that ended in a right call.",
    "harmfulness": "Share of right first drafts that were broken or blocked.",
    "benefit_risk_ratio": "Helpfulness over harmfulness.",
    "net_change_per_100_turns": "Right calls gained, less right calls lost.",
    "catch_rate": "Share of wrong first drafts that were rejected.",
    "false_block_rate": "Share of right first drafts that were rejected.",
}


def figure_gauges(reports: Iterable[Report]) -> CollectorRegistry:
    registry = CollectorRegistry()
    gauges: dict[str, Gauge] = {}

    def put(name: str, value: Rate | float | None, **labels: Any) -> None:
        if isinstance(value, Rate):
            put(name, value.value, **labels)
            put(f"{name}_interval", value.low, bound="low", **labels)
            put(f"{name}_interval", value.high, bound="high", **labels)
        elif value is not None:
            if name not in gauges:
                meaning = _MEANINGS.get(name, "The bounds of a 95% interval.")
                gauges[name] = Gauge(name, meaning, list(labels), NAMESPACE, registry=registry)
            gauges[name].labels(**labels).set(value)

    for report in reports:
        figures, source, mode = report.figures, report.source, report.mode
        for cell, count in figures.counts.items():
            put("turns", count, source=source, mode=mode, outcome=cell)
        put("label_coverage", report.coverage, source=source, mode=mode)
        put("catch_rate", figures.catch_rate, source=source, mode=mode)
        put("false_block_rate", figures.false_block_rate, source=source, mode=mode)
        put("helpfulness", figures.helpfulness, source=source)
        put("harmfulness", figures.harmfulness, source=source)
        put("benefit_risk_ratio", figures.benefit_risk, source=source)
        put("net_change_per_100_turns", figures.net_change_per_100, source=source)
    return registry
