"""Prometheus metrics. Every label has a bounded set of values, whatever callers send."""

import collections
import functools
import logging

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from tokenweir.accounting import Entry
from tokenweir_policies.costs import NANOS_PER_USD
from tokenweir_policies.sizes import bucket_of, suggested_cap

log = logging.getLogger(__name__)

MAX_MODEL_LABELS = 100
_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 180, 600)
_TOKENS = (250, 500, 1000, 2000, 4000, 8000, 16_000, 32_000, 64_000, 128_000, 256_000, 1_000_000)
_TOKEN_KINDS = ("input", "cached", "written", "output", "reasoning")


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"tokenweir_{name}", text, labels, registry=registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"tokenweir_{name}", text, ["app"], buckets=buckets, registry=registry)

        self._calls = counter(
            "requests", "Requests and own calls", "app", "model", "kind", "outcome"
        )
        self._tokens = counter("tokens", "Tokens, as the vendor counts", "app", "model", "type")
        self._cost = counter("cost_usd", "Spend", "app", "model")
        self._baseline = counter("baseline_usd", "What going direct would cost", "app", "model")
        self._unpriced = counter("unpriced_requests", "Calls with no known cost", "app", "model")
        self._actions = counter("policy_actions", "Requests that a policy changed", "app", "policy")
        self._events = counter("policy_events", "What policies did and met", "policy", "event")
        self._seconds = histogram("request_seconds", "Time to the reply's end", _SECONDS)
        self._size = histogram("request_tokens", "Input and output of a request", _TOKENS)
        # A gauge, since a policy can lose money.
        self._saved = Gauge(
            "tokenweir_saved_usd",
            "Saving since start",
            ["app", "policy", "mode"],
            registry=registry,
        )
        self._cap = Gauge(
            "tokenweir_suggested_output_cap",
            "A max_tokens that the app's replies stay well under",
            ["app"],
            registry=registry,
        )
        self._replies: dict[str, collections.Counter[int]] = collections.defaultdict(
            collections.Counter
        )
        self._models: set[str] = set()
        self._child = functools.cache(lambda metric, *labels: metric.labels(*labels))

    def __call__(self, entry: Entry) -> None:
        child, app, model = self._child, entry.app, self._model_label(entry)
        child(self._calls, app, model, entry.kind, entry.outcome).inc()
        for kind, count in zip(_TOKEN_KINDS, entry.usage, strict=True):
            if count:
                child(self._tokens, app, model, kind).inc(count)
        if entry.cost is None or entry.baseline is None:
            child(self._unpriced, app, model).inc()
        else:
            child(self._cost, app, model).inc(entry.cost / NANOS_PER_USD)
            child(self._baseline, app, model).inc(entry.baseline / NANOS_PER_USD)
        for policy in entry.policies:
            child(self._actions, app, policy).inc()
        for policy, nanos in entry.saved.items():
            child(self._saved, app, policy, "enforce").inc(nanos / NANOS_PER_USD)
        for policy, nanos in entry.shadow_saved.items():
            child(self._saved, app, policy, "shadow").inc(nanos / NANOS_PER_USD)
        if entry.kind == "request":
            child(self._seconds, app).observe(entry.seconds)
            if entry.usage.input:
                child(self._size, app).observe(entry.usage.input + entry.usage.output)
                self._watch_reply(app, entry.usage.output - entry.usage.reasoning)

    def _watch_reply(self, app: str, tokens: int) -> None:
        replies, bucket = self._replies[app], bucket_of(tokens)
        replies[bucket] += 1
        if replies[bucket] % 10 == 0 and (cap := suggested_cap(replies)):
            self._child(self._cap, app).set(cap)

    def event(self, policy: str, name: str) -> None:
        self._child(self._events, policy, name).inc()

    def failure(self, policy: str, error: Exception) -> None:
        self.event(policy, "error")
        log.error("%s failed; the request goes on without it", policy, exc_info=error)

    def _model_label(self, entry: Entry) -> str:
        """Only a model that a vendor has served gets a label of its own."""
        if entry.model in self._models:
            return entry.model
        if entry.status == 200 and len(self._models) < MAX_MODEL_LABELS:
            self._models.add(entry.model)
            return entry.model
        return "other"
