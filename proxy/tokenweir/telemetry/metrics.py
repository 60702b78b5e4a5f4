"""Prometheus metrics. Every label has a bounded set of values, whatever callers send."""

import asyncio
import collections
import functools
import logging
import os
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.multiprocess import MultiProcessCollector

from tokenweir.telemetry.entry import Entry
from tokenweir.util.labels import BoundedNames
from tokenweir_policies.core.costs import NANOS_PER_USD
from tokenweir_policies.core.histogram import bucket_of, suggested_cap

log = logging.getLogger(__name__)

MAX_MODEL_LABELS = 100
MAX_TOOL_LABELS = 200
_FLUSH_SECONDS = 0.1
_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 180, 600)
_TOKENS = (250, 500, 1000, 2000, 4000, 8000, 16_000, 32_000, 64_000, 128_000, 256_000, 1_000_000)
_TOKEN_KINDS = ("input", "cached", "written", "output", "reasoning")


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, labels: str) -> Counter:
            return Counter(f"tokenweir_{name}", text, labels.split(), registry=registry)

        def gauge(name: str, text: str, labels: str) -> Gauge:
            full_name, names = f"tokenweir_{name}", labels.split()
            return Gauge(full_name, text, names, registry=registry, multiprocess_mode="livemax")

        def histogram(name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"tokenweir_{name}", text, ["app"], buckets=buckets, registry=registry)

        self._calls = counter("requests", "Requests and own calls", "app model kind outcome")
        self._attempts = counter("upstream_attempts", "Calls made to a vendor", "upstream")
        self._errors = counter("vendor_errors", "Requests that a vendor failed", "upstream")
        self._tokens = counter("tokens", "Tokens, as the vendor counts", "app model type")
        self._cost = counter("cost_usd", "Spend", "app team model")
        self._baseline = counter("baseline_usd", "What going direct would cost", "app team model")
        self._saved = counter("saved_usd", "Savings, before losses", "app policy mode")
        self._lost = counter("lost_usd", "What a policy has cost", "app policy mode")
        self._unpriced = counter("unpriced_requests", "Calls with no known cost", "app model")
        self._actions = counter("policy_actions", "Requests that a policy changed", "app policy")
        self._events = counter("policy_events", "Policy events and errors", "policy event")
        self._flags = counter("flags", "What was found wrong with requests", "app flag")
        self._tool_calls = counter("tool_calls", "Tool calls in replies", "app tool")
        self._reloads = counter("config_reloads", "New configs", "result")
        self._seconds = histogram("request_seconds", "Time to the reply's end", _SECONDS)
        self._size = histogram("request_tokens", "Input and output of a request", _TOKENS)
        self._cap = gauge("suggested_output_cap", "A max_tokens that replies stay under", "app")
        self._budget = gauge("budget_used_ratio", "Spend over budget", "owner name period")
        self.tasks = gauge("tasks", "Connections and jobs, as of the last scrape", "")
        self._failing = gauge("failing", "1 while a part is failing", "part")
        self._replies = collections.defaultdict[str, collections.Counter[int]](collections.Counter)
        self._models, self._tools = BoundedNames(MAX_MODEL_LABELS), BoundedNames(MAX_TOOL_LABELS)
        self._child = functools.cache(lambda metric, *labels: metric.labels(*labels))
        self._entries: list[Entry] = []

    def __call__(self, entry: Entry) -> None:
        """Counting a batch takes a fraction of the time that its entries would one by one."""
        if not self._entries:
            asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush)
        self._entries.append(entry)

    def flush(self) -> None:
        entries, self._entries = self._entries, []
        sums = collections.defaultdict[tuple[Any, ...], float](float)
        for entry in entries:
            self._count(entry, sums)
        for key, amount in sums.items():
            self._child(*key).inc(amount)

    def _count(self, entry: Entry, sums: dict[tuple[Any, ...], float]) -> None:
        app, usage = entry.app, entry.usage
        # Only a model that a vendor has served gets a label of its own.
        model = self._models.get(entry.served_model or entry.model, may_add=entry.was_served)
        sums[self._calls, app, model, entry.kind, entry.outcome] += 1
        if entry.attempts:
            sums[self._attempts, entry.upstream] += entry.attempts
            sums[self._errors, entry.upstream] += entry.is_vendor_error
        for kind, count in zip(_TOKEN_KINDS, usage, strict=True):
            if count:
                sums[self._tokens, app, model, kind] += count
        if entry.cost is None or entry.baseline is None:
            sums[self._unpriced, app, model] += 1
        else:
            sums[self._cost, app, entry.team or "", model] += entry.cost / NANOS_PER_USD
            sums[self._baseline, app, entry.team or "", model] += entry.baseline / NANOS_PER_USD
        for policy in entry.policies:
            sums[self._actions, app, policy] += 1
        for mode, shares in (("enforce", entry.saved), ("shadow", entry.shadow_saved)):
            for policy, nanos in shares.items():
                sums[self._saved, app, policy, mode] += max(0, nanos) / NANOS_PER_USD
                sums[self._lost, app, policy, mode] += max(0, -nanos) / NANOS_PER_USD
        for flag in entry.flags:
            sums[self._flags, app, flag] += 1
        for tool in entry.tools:
            sums[self._tool_calls, app, self._tools.get(tool)] += 1
        if entry.kind == "request":
            self._child(self._seconds, app).observe(entry.seconds)
            if usage.input:
                self._child(self._size, app).observe(usage.input + usage.output)
            if usage.output:
                self._update_suggested_cap(app, usage.output - usage.reasoning)

    def page(self) -> bytes:
        registry = self.registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            MultiProcessCollector(registry := CollectorRegistry())  # type: ignore[no-untyped-call]
        return generate_latest(registry)

    def count_reload(self, result: str) -> None:
        self._child(self._reloads, result).inc()

    def event(self, policy: str, name: str) -> None:
        self._child(self._events, policy, name).inc()

    def failure(self, policy: str, error: Exception) -> None:
        self.event(policy, "error")
        log.error("%s failed; the request goes on without it", policy, exc_info=error)

    def set_failing(self, part: str, is_failing: bool) -> None:
        self._child(self._failing, part).set(is_failing)

    def set_budget_used(self, owner: str, name: str, period: str, ratio: float) -> None:
        self._child(self._budget, owner, name, period).set(ratio)

    def _update_suggested_cap(self, app: str, tokens: int) -> None:
        replies, bucket = self._replies[app], bucket_of(tokens)
        replies[bucket] += 1
        if replies[bucket] % 20 == 0 and (cap := suggested_cap(replies)):
            self._child(self._cap, app).set(cap)
