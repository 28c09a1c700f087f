"""Prometheus counters and histograms. Every label value comes from the config or the code."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

from reviewer_proxy.telemetry.events import (
    Answered,
    Event,
    Forwarded,
    Inspected,
    ModelAsked,
    Reviewed,
)

NAMESPACE = "reviewer_proxy"
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._series = cache(lambda metric, *labels: metric.labels(*labels))
        ProcessCollector(registry=self.registry)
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

    def observe(self, event: Event) -> None:
        match event:
            case Reviewed(review, verdict, tool):
                self._series(
                    self._decisions, tool, verdict.reviewer, verdict.decision, review.mode
                ).inc()
                self._review.observe(review.seconds)
                for each in review.verdicts:
                    if each and each.reviewer == "repeats":
                        self._repeats.labels(tool).inc()
                if verdict.decision != "unavailable":
                    self._rounds.observe(review.round)
                elif review.choice is not None and review.mode == "enforce":
                    self._unreviewed.labels(tool).inc()
            case Answered(door, seconds):
                self._series(self._added, door).observe(seconds)
            case Forwarded(backend, result):
                self._series(self._calls, backend, result.outcome.state).inc()
                self._series(self._backend, backend).observe(result.seconds)
            case Inspected(tool, receipt, shown, recovered):
                if receipt and receipt.cause != "error":
                    self._violations.labels(tool, receipt.cause).inc()
                if receipt and shown:
                    self._receipts.labels(tool, receipt.cause).inc()
                if recovered:
                    self._recoveries.labels(tool).inc()
            case ModelAsked(role, failure):
                self._requests.labels(role, "failed" if failure else "ok").inc()
                self._tokens.labels(role, "input").inc(event.input_tokens)
                self._tokens.labels(role, "cached_input").inc(event.cached_tokens)
                self._tokens.labels(role, "output").inc(event.output_tokens)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(name, meaning, labels, NAMESPACE, registry=self.registry)

    def _histogram(
        self, name: str, meaning: str, buckets: tuple[float, ...], *labels: str
    ) -> Histogram:
        return Histogram(name, meaning, labels, NAMESPACE, registry=self.registry, buckets=buckets)
