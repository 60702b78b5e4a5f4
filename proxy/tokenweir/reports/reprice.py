"""Finds past calls that had no price, or only the fallback price, and prices them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from tokenweir.apis.billed_units import LONG_WRITES
from tokenweir.config.model import Config
from tokenweir.ledger import tables
from tokenweir.ledger.corrections import Correction, entry_of, select_rows
from tokenweir.reports.selection import Selection
from tokenweir.telemetry.entry import Entry
from tokenweir.upstreams.charges import REGION_MULTIPLIERS, Terms, model_info_on
from tokenweir.upstreams.surcharges import surcharge
from tokenweir.upstreams.upstream import Upstream, Upstreams
from tokenweir.util.labels import OTHER

REASONS = {
    "no_price": "the model still has no price of its own; add it to `prices`",
    "no_usage": "no usage is known",
    "no_upstream": "the upstream is no longer in the config",
    "several_runs": "the row sums several runs, whose own lengths or models set the price",
    "other_estimate": "estimated, and not at the present `fallback_price`",
    "rows_gone": "the rows were pruned or lost, and only totals remain",
}
_SEVERAL_RUNS = ("iterations", "compaction_", "advisor_message_", "declined_", "image_gen_")
# These would have been made without the proxy too, so they are nobody's loss.
_CALLERS_KINDS = ("request", "batch", "timed_out")


@dataclass
class Plan:
    corrections: list[Correction] = field(default_factory=list)
    left: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The calls that cannot be repriced, by model and by key of `REASONS`."""


def plan_repricing(connection: sa.Connection, config: Config, selection: Selection) -> Plan:
    row, plan, pricer = tables.requests.c, Plan(), _Pricer(config)
    # The totals come first, so that a call booked meanwhile does not look like a missing row.
    without_row = _unpriced_in_totals(connection, selection)
    statement = select_rows(connection).where(
        *_within(tables.requests, selection),
        row.cost.is_(None) | (row.estimated & (row.cost > 0)),
    )
    for found in connection.execute(statement.execution_options(yield_per=1000)).mappings():
        before = entry_of(found)
        without_row[found["model"]] -= before.cost is None
        after = pricer.reprice(before)
        if isinstance(after, Entry):
            plan.corrections.append(Correction.of(found, before, after))
        elif after:
            plan.left[before.served_model, after] += 1
    plan.left.update({(model, "rows_gone"): count for model, count in (+without_row).items()})
    return plan


def estimates_without_rows(connection: sa.Connection, selection: Selection) -> int:
    """Totals do not say which of these had the fallback price."""
    daily, rows = tables.daily, tables.requests
    booked = sa.select(sa.func.sum(daily.c.estimated)).where(*_within(daily, selection))
    kept = sa.select(sa.func.count()).where(*_within(rows, selection), rows.c.estimated)
    return max(0, int(connection.scalar(booked) or 0) - (connection.scalar(kept) or 0))


def _unpriced_in_totals(connection: sa.Connection, selection: Selection) -> Counter[str]:
    daily = tables.daily
    statement = sa.select(daily.c.model, sa.func.sum(daily.c.unpriced)).group_by(daily.c.model)
    found = connection.execute(statement.where(*_within(daily, selection)))
    return Counter({model: int(count) for model, count in found})


def _within(table: sa.Table, selection: Selection) -> list[Any]:
    days = table.c.day.between(str(selection.first), str(selection.last))
    return [days, *(table.c[name] == value for name, value in selection.filters.items())]


class _Pricer:
    def __init__(self, config: Config) -> None:
        self._upstreams = Upstreams(config).named
        self._at_fallback: list[Mapping[str, Upstream]] = []
        if config.fallback_price:
            fallback = config.model_copy(update={"prices": {"*": config.fallback_price}})
            # A discount may have been set since the calls were booked.
            listed = {n: u.model_copy(update={"discount": 0}) for n, u in config.upstreams.items()}
            undiscounted = fallback.model_copy(update={"upstreams": listed})
            self._at_fallback = [Upstreams(each).named for each in (fallback, undiscounted)]

    def reprice(self, before: Entry) -> Entry | str | None:
        """The call at its price, or the reason that it has none. None if it is right as it is."""
        if before.units.get("cost_source") == "vendor":
            return None
        if not before.usage.input:
            return "no_usage"
        if (upstream := self._upstreams.get(before.upstream)) is None:
            return "no_upstream"
        model = before.model if before.served_model == OTHER else before.served_model
        info = upstream.model_info(model, before.time)
        if info.source in (None, "fallback"):
            return "no_price"
        is_sum = before.kind == "batch" or "recalled" in before.flags
        if any(unit.startswith(_SEVERAL_RUNS) for unit in before.units) or (
            is_sum and info.price_at(before.usage.input) != info.price
        ):
            return "several_runs"
        cost, is_estimate = _cost(upstream, model, before)
        if cost == before.cost:
            return None
        if before.cost is None:
            return _priced(before, cost, is_estimate or before.is_estimated)
        # A row does not say why it is an estimate. The fallback price shows in its cost.
        at_fallback = (_cost(each[upstream.name], model, before)[0] for each in self._at_fallback)
        if not any(abs(each - before.cost) <= 1 for each in at_fallback):
            return "other_estimate"
        return _repriced(before, cost, is_estimate or before.outcome != "ok")


def _cost(upstream: Upstream, model: str, entry: Entry) -> tuple[int, bool]:
    """At the price of the call's own moment, tier and region, and whether that is an estimate."""
    usage = entry.usage
    counts = {unit: count for unit, count in entry.units.items() if isinstance(count, int)}
    named = {unit: name for unit, name in entry.units.items() if isinstance(name, str)}
    long = {unit: counts[unit] for unit in LONG_WRITES if counts.get(unit)}
    written = max(usage.written, sum(long.values()))
    terms = Terms(
        named.get("service_tier"),
        named["region"] if named.get("region") in REGION_MULTIPLIERS else None,
        tuple((unit, count / written) for unit, count in long.items()),
    )
    info = model_info_on(terms, upstream, model, entry.time)
    if "requests" in info.unit_prices:
        counts.setdefault("requests", 1)
    extra, is_guess = surcharge(info, usage, counts, upstream.settings.discount)
    return info.bill(usage) + extra, is_guess or info.is_estimate


def _priced(before: Entry, cost: int, is_estimated: bool) -> Entry:
    """What the policies saved on an unpriced call was not recorded, so none is claimed."""
    after = replace(before, cost=cost, baseline=cost, is_estimated=is_estimated)
    if before.kind in _CALLERS_KINDS:
        return after
    return replace(after, baseline=0, saved={before.kind: -cost} if cost else {})


def _repriced(before: Entry, cost: int, is_estimated: bool) -> Entry:
    """The policies' savings still add up to the baseline minus the cost."""
    old, baseline = before.cost or 1, before.baseline or 0
    saved, shadow_saved = dict(before.saved), before.shadow_saved
    if not (saved and baseline and before.model != before.served_model):
        saved, shadow_saved = (
            {policy: round(nanos * cost / old) for policy, nanos in each.items()}
            for each in (saved, shadow_saved)
        )
        baseline = round(baseline * cost / old)
    # Otherwise the call was routed, and its baseline is at another model's price.
    if saved:
        saved[max(saved, key=lambda name: abs(saved[name]))] += (
            baseline - cost - sum(saved.values())
        )
    after = replace(before, cost=cost, baseline=baseline, is_estimated=is_estimated)
    return replace(after, saved=saved, shadow_saved=shadow_saved)
