"""Prometheus counters and histograms. Every label value comes from the config or the code."""

import os
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.multiprocess import MultiProcessCollector

from reviewer_proxy.domain.record import Review
from reviewer_proxy.telemetry.events import (
    Answered,
    Event,
    Forwarded,
    Inspected,
    ModelAsked,
    Reviewed,
)

NAMESPACE = "reviewer_proxy"
#: Names the folder in which workers keep their counts, so that any of them can give the sum.
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = self._own = CollectorRegistry()
        if SHARED_FOLDER in os.environ:
            self.registry = CollectorRegistry()
            MultiProcessCollector(self.registry)  # type: ignore[no-untyped-call]
        else:
            ProcessCollector(registry=self.registry)
        self._series = cache(lambda metric, *labels: metric.labels(*labels))
        self.refusals = Counter(
            "refusals",
            "Requests turned away at the entrance.",
            ["status"],
            NAMESPACE,
            registry=self._own,
        )
        self.reloads = Counter(
            "reloads", "Reloads of the config.", ["result"], NAMESPACE, registry=self._own
        )
        # A series that is born at 1 shows no increase, and so would raise no alert.
        for result in ("ok", "failed"):
            self.reloads.labels(result)
        for status in (401, 403, 429):
            self.refusals.labels(status)
        self._decisions = self._counter(
            "decisions", "Reviews by their decision.", "tool", "reviewer", "decision", "mode"
        )
        self._unreviewed = self._counter(
            "forwarded_unreviewed", "Drafts released during an outage, by opt-in.", "tool"
        )
        self._calls = self._counter("backend_calls", "Calls forwarded.", "backend", "outcome")
        self._violations = self._counter(
            "violations", "Results that broke a contract.", "tool", "source"
        )
        self._receipts = self._counter("receipts", "Receipts given to agents.", "tool", "cause")
        self._repeats = self._counter("repeats", "Drafts stopped as exact repeats.", "tool")
        self._recoveries = self._counter(
            "recoveries", "Calls that worked and followed a receipt's advice.", "tool"
        )
        self._requests = self._counter("model_requests", "Requests to models.", "role", "result")
        self._tokens = self._counter("tokens", "Tokens that models used.", "role", "type")
        self._rounds = self._histogram(
            "rounds", "The round of its turn that each review was.", (1, 2, 3, 4, 6, 11)
        )
        self._review = self._histogram("review_seconds", "Time to reach a verdict.", _SECONDS)
        self._backend = self._histogram(
            "backend_seconds", "Time that a backend took.", _SECONDS, "backend"
        )
        self._added = self._histogram(
            "added_seconds", "Wait that the proxy added for the agent.", _SECONDS, "door"
        )

    def observe(self, tenant: str, event: Event) -> None:
        series = self._series
        match event:
            case Reviewed(review, verdict, tool):
                for reviewer, decision in _decisions(review):
                    series(self._decisions, tenant, tool, reviewer, decision, review.mode).inc()
                series(self._review, tenant).observe(review.seconds)
                for each in review.verdicts:
                    if each and each.reviewer == "repeats":
                        series(self._repeats, tenant, tool).inc()
                if verdict.decision != "unavailable":
                    series(self._rounds, tenant).observe(review.round)
                elif review.choice is not None and review.mode == "enforce":
                    series(self._unreviewed, tenant, tool).inc()
            case Answered(door, seconds):
                series(self._added, tenant, door).observe(seconds)
            case Forwarded(backend, result):
                series(self._calls, tenant, backend, result.outcome.state).inc()
                series(self._backend, tenant, backend).observe(result.seconds)
            case Inspected(tool, receipt, shown, recovered):
                if receipt and receipt.cause != "error":
                    series(self._violations, tenant, tool, receipt.cause).inc()
                if receipt and shown:
                    series(self._receipts, tenant, tool, receipt.cause).inc()
                if recovered:
                    series(self._recoveries, tenant, tool).inc()
            case ModelAsked(role, failure):
                series(self._requests, tenant, role, "failed" if failure else "ok").inc()
                series(self._tokens, tenant, role, "input").inc(event.input_tokens)
                series(self._tokens, tenant, role, "cached_input").inc(event.cached_tokens)
                series(self._tokens, tenant, role, "output").inc(event.output_tokens)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(name, meaning, ("tenant", *labels), NAMESPACE, registry=self._own)

    def _histogram(
        self, name: str, meaning: str, buckets: tuple[float, ...], *labels: str
    ) -> Histogram:
        labels = ("tenant", *labels)
        return Histogram(name, meaning, labels, NAMESPACE, registry=self._own, buckets=buckets)


def _decisions(review: Review) -> set[tuple[str, str]]:
    """Each with its reviewer. A rejection counts even where a later draft was approved."""
    listed = review.listed_verdict
    if listed is None or (review.duplicate_of and review.mode == "shadow"):
        return set()
    # Of drafts that compete, only the first is one that the agent would have made anyway.
    proposed = review.verdicts if review.strategy == "progressive" else review.verdicts[:1]
    rejections = (e for e in proposed if e and e.rejects) if len(review.drafts) > 1 else ()
    return {(listed.reviewer, listed.decision), *((e.reviewer, e.decision) for e in rejections)}
