"""Entries as the ledger stores them: rows, and what they add to each table of totals."""

import functools
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec

from tokenweir.config.model import Config
from tokenweir.config.people import MAX_NAMES
from tokenweir.ledger.columns import (
    FIRST_GROUP_WIDTH,
    FIRST_WIDTH,
    REQUEST_COLUMNS,
    TAG_PREFIX,
    TOTALS,
    UPSTREAM,
    USER,
)
from tokenweir.ledger.days import SLOT_SECONDS, day_of
from tokenweir.telemetry.entry import Entry
from tokenweir.util.json_output import dump_json
from tokenweir.util.labels import BoundedNames
from tokenweir_policies.core.histogram import bucket_of
from tokenweir_policies.engine.registry import PARSE_FAILURES

Key = tuple[str | int | float, ...]
Row = tuple[Any, ...]

MAX_TAG_NAMES, MAX_TAG_VALUES = 20, 20_000
"""What each worker keeps for an app in a day: names of tags, and values of each."""
_MAX_NAMES_A_DAY = 200
_ANSWERED = frozenset(("ok", "local", "shared", "client_left"))


class Batch(msgspec.Struct):
    id: str = msgspec.field(default_factory=lambda: os.urandom(16).hex())
    rows: list[Row] = []
    totals: dict[str, dict[Key, list[int]]] = {}

    def __post_init__(self) -> None:
        # An older release spooled its rows without the columns that were added since.
        self.rows = [
            (*row, *[None] * (len(REQUEST_COLUMNS) - len(row))) if len(row) >= FIRST_WIDTH else row
            for row in self.rows
        ]
        for sums in self.totals.get("daily_groups", {}).values():
            if len(sums) >= FIRST_GROUP_WIDTH:
                sums += [0] * (len(TOTALS["daily_groups"].measures) - len(sums))

    def add(self, table: str, key: Key, values: Sequence[int]) -> None:
        known = self.totals.setdefault(table, {})
        if (sums := known.get(key)) is None:
            known[key] = list(values)
            return
        for at, name in enumerate(TOTALS[table].measures):
            sums[at] = (
                max(sums[at], values[at]) if name.startswith("max_") else sums[at] + values[at]
            )

    def absorb(self, other: "Batch") -> None:
        self.rows += other.rows
        for table, totals in other.totals.items():
            for key, values in totals.items():
                self.add(table, key, values)

    def add_months(self) -> None:
        """Derives the monthly totals. Call it once, just before the batch is written."""
        for key, values in self.totals.get("daily_groups", {}).items():
            self.add("monthly_groups", (key[0], str(key[1])[:7], *key[2:]), values)


class _GroupNames:
    """The callers' names that one app's totals keep on one day."""

    def __init__(self) -> None:
        self._users, self._tags = BoundedNames(MAX_NAMES), dict[str, BoundedNames]()

    def groups_of(self, e: Entry) -> Iterator[tuple[str, str, str]]:
        """The `dimension`, `name` and `named_by` of each total that the entry counts in."""
        # Budgets are restored from these totals, so an allowance always keeps its name.
        if (user := e.allowance) is None:
            user = self._users.get(e.end_user) if e.end_user else ""
        yield USER, user, e.named_by
        yield UPSTREAM, e.upstream, ""
        for name, value in e.tags.items():
            if name not in self._tags and len(self._tags) < MAX_TAG_NAMES:
                self._tags[name] = BoundedNames(MAX_TAG_VALUES)
            if values := self._tags.get(name):
                yield TAG_PREFIX + name, values.get(value), ""


class BatchBuilder:
    """Turns entries into a batch. Totals keep a limited number of names per app and day."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._names = functools.lru_cache(4096)(lambda *_: BoundedNames(_MAX_NAMES_A_DAY))
        self._group_names: dict[str, defaultdict[str, _GroupNames]] = {}

    def enter(self, batch: Batch, entries: Iterable[Entry], *, with_rows: bool = True) -> None:
        groups = defaultdict[tuple[Any, ...], list[Entry]](list)
        for e in entries:
            groups[
                e.time // SLOT_SECONDS, e.app, e.team, e.scene, e.served_model or e.model
            ].append(e)
        config = self.config
        money = config.currency.code, config.currency.per_usd
        for (slot, app, team, scene, model), group in groups.items():
            day = day_of(slot * SLOT_SECONDS, config.timezone).isoformat()
            scene = self._names(day, app, "scene").get(scene) if scene else ""
            model = self._model_name(day, app, model, group) if model else ""
            source = day, app, team or "", scene, model
            if with_rows:
                batch.rows += [_row(entry, source, money) for entry in group]
            self._add_totals(batch, group, int(slot), source, money, 0 if with_rows else len(group))
            self._add_groups(batch, group, (day, app, team or ""), money)

    def _add_groups(
        self, batch: Batch, group: list[Entry], source: tuple[str, str, str], money: Key
    ) -> None:
        day, app, _ = source
        if day not in (days := self._group_names):
            self._group_names = {each: days[each] for each in sorted(days)[-1:]}
            self._group_names[day] = defaultdict(_GroupNames)
        names, found = self._group_names[day][app], defaultdict[Key, list[Row]](list)
        for e in group:
            values = _group_values(e)
            for key in names.groups_of(e):
                found[key].append(values)
        for (dimension, *name), rows in found.items():
            sums = rows[0] if len(rows) == 1 else [sum(c) for c in zip(*rows, strict=True)]
            batch.add("daily_groups", (dimension, *source, *name, *money), sums)

    def _model_name(self, day: str, app: str, model: str, group: list[Entry]) -> str:
        """A name that only the proxy has answered may be made up, so those have their own limit."""
        exists = any(e.was_served or (e.cost and e.status != 200) for e in group)
        name = self._names(day, app, "model").get(model, may_add=exists)
        if name == model:
            return name
        is_answered = any(e.status == 200 and not e.was_served for e in group)
        return self._names(day, app, "unserved model").get(model, may_add=is_answered)

    def _add_totals(
        self, batch: Batch, group: list[Entry], slot: int, source: Key, money: Key, lost_rows: int
    ) -> None:
        day, app, team, scene, model = source
        requests = [entry for entry in group if entry.kind == "request"]
        tokens = [sum(column) for column in zip(*[entry.usage for entry in group], strict=True)]
        costs = [entry.cost or 0 for entry in group]
        failed = [entry for entry in requests if entry.outcome not in _ANSWERED]
        flags = Counter(chain.from_iterable([entry.flags for entry in requests]))
        sizes = [entry.usage.input + entry.usage.output for entry in requests if entry.usage.input]
        counts = len(requests), len(group) - len(requests), len(failed)
        caveats = (
            sum([e.cost is None for e in group]),
            sum([e.is_estimated for e in group]),
            lost_rows,
        )
        shadow_saved = _add_policies(batch, group, (*source, *money))
        spend = sum(costs), sum([entry.baseline or 0 for entry in group]), shadow_saved, max(costs)
        batch.add("daily", (*source, *money), (*counts, *caveats, *tokens, *spend))

        replies = [e.usage.output - e.usage.reasoning for e in requests if e.usage.output]
        by_size, by_reply = Counter(map(bucket_of, sizes)), Counter(map(bucket_of, replies))
        for bucket in by_size | by_reply:
            batch.add("daily_sizes", (*source, bucket), (by_size[bucket], by_reply[bucket]))
        for entry in group:
            if entry.cohort is not None and entry.cost is not None:
                batch.add("daily_cohorts", (day, app, team, entry.cohort), _cohort_values(entry))

        faults = sum(flags[f] for f in PARSE_FAILURES), sum(e.is_vendor_error for e in failed)
        volume = len(requests), tokens[0] + tokens[3], sum(costs)
        peak = flags["oversized"], max(sizes, default=0)
        batch.add("recent", (slot, app, scene, model, ""), (*volume, *faults, *peak))
        for tool, calls in Counter(chain.from_iterable([e.tools for e in requests])).items():
            key = slot, app, scene, model, self._names(day, app, "tool").get(tool)
            batch.add("recent", key, (calls, 0, 0, 0, 0, 0, 0))


def _add_policies(batch: Batch, group: list[Entry], key: Key) -> int:
    """Returns what shadow mode would have saved in all."""
    sums = defaultdict[str, list[int]](lambda: [0, 0, 0])
    for entry in group:
        for policy in entry.policies:
            sums[policy][0] += 1
        for policy, nanos in entry.saved.items():
            sums[policy][1] += nanos
        for policy, nanos in entry.shadow_saved.items():
            sums[policy][2] += nanos
    for policy, values in sums.items():
        batch.add("daily_policies", (*key, policy), values)
    return sum(values[2] for values in sums.values())


def _group_values(e: Entry) -> tuple[int, ...]:
    usage, cost = e.usage, e.cost
    return (
        *(int(e.kind == "request"), int(cost is None), int(e.is_estimated)),
        *(usage.input, usage.cached, usage.output),
        *(cost or 0, e.baseline or 0, sum(e.shadow_saved.values())),
        *(usage.written, usage.reasoning),
    )


def _cohort_values(entry: Entry) -> tuple[int, ...]:
    findings = not PARSE_FAILURES.isdisjoint(entry.flags), "cut_off" in entry.flags
    money = entry.cost or 0, entry.baseline or 0
    if entry.kind != "request":
        return 0, *money, 0, 0, 0
    return 1, *money, entry.usage.output, *map(int, findings)


def _row(e: Entry, source: Key, money: Key) -> Row:
    day, app, team, scene, model = source
    details = {}
    if e.policies or e.saved or e.shadow_saved or e.flags or e.tools or e.decisions:
        named = "policies", "decisions", "saved", "shadow_saved", "flags", "tools"
        details = {name: value for name in named if (value := getattr(e, name))}
    return (
        *(e.time, day, e.request_id, e.kind, e.endpoint, app, team, scene, e.end_user, e.session),
        *(e.trace_id, e.upstream, e.model, model, e.status, e.outcome, e.seconds, e.attempts),
        *e.usage,
        *(e.is_estimated, e.cost, e.baseline, *money, e.cohort),
        dump_json(details).decode() if details else None,
        dump_json(e.units).decode() if e.units else None,
        dump_json(e.tags).decode() if e.tags else None,
        e.vendor_request_id,
    )
