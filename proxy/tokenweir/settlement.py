"""Fills in an entry's cost, baseline and savings."""

from collections.abc import Callable

from tokenweir.accounting import Entry
from tokenweir.dialects.metering import Metering, read_usage
from tokenweir.labels import label
from tokenweir.simulation.billing import SimulatedCache
from tokenweir.upstreams import Upstream
from tokenweir_policies import accounts
from tokenweir_policies.contract import Turn
from tokenweir_policies.costs import Usage
from tokenweir_policies.tokens import count_tokens


def charge(
    entry: Entry, upstream: Upstream, model: str, metering: Metering, guess: Callable[[], Usage]
) -> None:
    """Prices a call by the usage that the vendor reported, else by `guess`. It saved nothing."""
    entry.served_model = label(model) or ""
    if metering.tools:
        entry.tools = tuple(filter(None, map(label, metering.tools)))
    reported = read_usage(metering.reported, upstream.usage_paths)
    entry.usage = usage = reported or guess()
    if metering.is_cut:
        entry.flags += ("cut_off",)
    tariff = upstream.tariff(model, entry.time, metering.service_tier)
    entry.is_estimated = (
        tariff.is_estimate or metering.is_estimate or (not reported and usage.input > 0)
    )
    entry.cost = entry.baseline = tariff.bill(usage) if tariff.is_known and usage.input else None
    if usage.reasoning and not tariff.reasons:
        upstream.learn(model, reasons=True)


def settle(
    entry: Entry,
    upstream: Upstream,
    turn: Turn,
    rehearsal: Turn | None,
    shadow_cache: SimulatedCache,
    metering: Metering,
    count_output: Callable[[], int],
) -> None:
    def guess() -> Usage:
        if turn.original.options.is_deferred:
            return Usage()
        return accounts.expected_usage(turn)._replace(output=count_output())

    charge(entry, upstream, turn.prompt.model, metering, guess)
    if metering.service_tier:
        turn.tariff = upstream.tariff(turn.original.model, entry.time, metering.service_tier)
    if entry.cost is not None and turn.tariff.is_known:
        entry.baseline, entry.saved = accounts.saving(turn, entry.usage, entry.cost)
        if rehearsal or turn.watched:
            entry.shadow_saved = accounts.shadow_saving(
                turn, rehearsal, entry.usage, entry.cost, shadow_cache.input_of
            )


def settle_local(entry: Entry, turn: Turn, answer: str) -> None:
    """The model is taken to have answered at the same length."""
    entry.is_estimated = True
    if turn.tariff.is_known:
        usage = Usage(output=count_tokens(answer))
        entry.baseline, entry.saved = accounts.saving(turn, usage, 0)
