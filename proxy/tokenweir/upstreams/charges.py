"""Prices one call from what the vendor reported."""

from collections.abc import Callable
from typing import NamedTuple

from tokenweir.apis.usage import ReportedUsage, read_usage
from tokenweir.telemetry.entry import Entry
from tokenweir.upstreams.upstream import Upstream
from tokenweir.util.labels import label
from tokenweir_policies.core.costs import Usage


class Charge(NamedTuple):
    model: str
    usage: Usage
    cost: int | None
    """None where the price or the usage is unknown."""
    is_estimated: bool

    def book_on(self, entry: Entry) -> None:
        entry.served_model, entry.usage = label(self.model) or "", self.usage
        entry.cost = entry.baseline = self.cost
        entry.is_estimated = self.is_estimated


def price_call(
    upstream: Upstream,
    model: str,
    report: ReportedUsage,
    now: float,
    guess: Callable[[], Usage],
    *,
    is_batch: bool = False,
) -> Charge:
    """`model` is the one requested. `guess` is used only if the vendor reported no usage."""
    reported = read_usage(report.reported, upstream.usage_paths)
    usage = reported or guess()
    info = upstream.model_info(model, now, "batch" if is_batch else report.service_tier)
    cost = info.bill(usage) if info.is_known and usage.input else None
    is_estimated = info.is_estimate or report.is_estimate or (not reported and usage.input > 0)
    return Charge(model, usage, cost, is_estimated)
