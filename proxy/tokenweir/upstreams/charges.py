"""Prices one call from what the vendor reported."""

import re
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from tokenweir.apis import billed_units
from tokenweir.apis.billed_units import Counts, Inference
from tokenweir.apis.requests import MAX_MODEL_CHARS
from tokenweir.apis.usage import ReportedUsage, read_usage
from tokenweir.telemetry.entry import Entry, Units, add_units
from tokenweir.upstreams.surcharges import surcharge
from tokenweir.upstreams.upstream import Upstream
from tokenweir.util.labels import label
from tokenweir_policies.core.costs import ModelInfo, Price, Usage

# By Anthropic's `inference_geo`.
REGION_MULTIPLIERS = {"us": 1.1}
SNAPSHOT_SUFFIX = re.compile(r"[-@](?:\d{4}-\d\d-\d\d|\d{3,8}|latest)$")


class Terms(NamedTuple):
    """What changes the price of a call's tokens, whichever model answers."""

    tier: str | None = None
    region: str | None = None
    long_writes: tuple[tuple[str, float], ...] = ()
    """The share of the cache writes that has each longer lifetime."""


_STANDARD = Terms()


class Charge(NamedTuple):
    model: str
    """The model whose price applies."""
    usage: Usage
    """Every token billed, with those of compaction, advisors and the image tool."""
    cost: int | None
    """None where the price or the usage is unknown."""
    is_estimated: bool
    units: Mapping[str, int | str] = MappingProxyType({})
    terms: Terms = _STANDARD
    answer_usage: Usage = Usage()
    """The tokens of the prompt and its answer alone."""
    surcharge: int = 0
    """At the upstream's prices, what the call costs beyond `answer_usage` as text."""

    def book_on(self, entry: Entry) -> None:
        entry.served_model, entry.usage = label(self.model) or "", self.usage
        entry.cost = entry.baseline = self.cost
        entry.is_estimated, entry.units = self.is_estimated, dict(self.units or ())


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
    reported = report.reported or {}
    runs, fallback = billed_units.read_iterations(reported)
    read = read_usage(reported, upstream.usage_paths)
    usage = read or (Usage() if runs else guess())
    is_estimated = report.is_estimate or (not read and usage.input > 0)
    counts = billed_units.read_counts(reported)
    if hosted := report.hosted_tools:
        counts |= billed_units.read_hosted_calls(hosted)
        runs += billed_units.read_image_generation(hosted)
    model = _billed_model(upstream, model, fallback or report.model, now)
    tier = "batch" if is_batch else billed_units.read_tier(report)
    geo = reported.get("inference_geo")
    region = geo if type(geo) is str and geo in REGION_MULTIPLIERS else None
    vendors_cost = billed_units.read_cost(reported)
    info = upstream.model_info(model, now, tier)
    if "requests" in info.unit_prices and usage.input:
        counts["requests"] = 1
    if upstream.profile(model).always_searches and usage.input and "web_searches" not in counts:
        counts["web_searches"], is_estimated = 1, True
    if not (counts or runs or tier or region) and vendors_cost is None:
        cost = info.bill(usage) if info.is_known and usage.input else None
        return Charge(model, usage, cost, is_estimated or info.is_estimate, answer_usage=usage)

    terms = Terms(tier, region, _long_writes(usage, counts))
    charge = _price_units(upstream, Inference("message", model, usage, counts), runs, terms, now)
    if vendors_cost is not None:
        units = {**charge.units, "cost_source": "vendor"}
        return charge._replace(cost=vendors_cost, is_estimated=report.is_estimate, units=units)
    return charge._replace(is_estimated=is_estimated or charge.is_estimated)


def model_info_on(terms: Terms, upstream: Upstream, model: str, now: float) -> ModelInfo:
    """The model's prices on these terms. A cache write costs the mean over its lifetimes."""
    info = upstream.model_info(model, now, terms.tier)
    multipliers = info.long_write_multipliers

    def with_long_writes(price: Price) -> Price:
        extra = sum(
            share * max(0, multipliers.get(unit, 0) * price.input - price.cache_write)
            for unit, share in terms.long_writes
        )
        return price._replace(cache_write=price.cache_write + extra)

    if terms.long_writes:
        info = info.repriced(with_long_writes)
    return info.times(REGION_MULTIPLIERS[terms.region]) if terms.region else info


def _billed_model(upstream: Upstream, requested: str, answered: str | None, now: float) -> str:
    """The model that answered, unless that is the requested one by another name, or unpriced."""
    if not answered or answered == requested or len(answered) > MAX_MODEL_CHARS:
        return requested
    asked, got = upstream.model_info(requested, now), upstream.model_info(answered, now)
    if got.source in (None, "fallback"):
        return requested
    if asked.source == "config":
        # A name that only the operator knows, such as a deployment's, stands for whatever answers.
        is_alias = got.source == "table" and asked.listed_as in (None, got.listed_as)
        is_snapshot = SNAPSHOT_SUFFIX.sub("", answered) == requested
        has_own_price = answered in upstream.config.prices
        return requested if (is_alias or is_snapshot) and not has_own_price else answered
    is_same = got.source == asked.source and got.listed_as == asked.listed_as
    return requested if is_same else answered


def _price_units(
    upstream: Upstream, answer: Inference, runs: list[Inference], terms: Terms, now: float
) -> Charge:
    model, discount = answer.model or "", upstream.settings.discount
    info = model_info_on(terms, upstream, model, now)
    cost, is_estimated = surcharge(info, answer.usage, answer.counts, discount)
    as_text = info.bill(answer.usage)
    # The answer's usage is the sum of its own runs, but each run's length sets its own price.
    if not any(run.kind == "message" for run in runs):
        cost += as_text
    usage, units = answer.usage, _units_of(answer.counts, terms)
    for run in runs:
        # The image tool has no tiers. A run that does not split its writes shares the call's split.
        own = terms._replace(long_writes=_long_writes(run.usage, run.counts) or terms.long_writes)
        own = _STANDARD if run.kind == "image_gen" else own
        prices = model_info_on(own, upstream, (run.model or model)[:MAX_MODEL_CHARS], now)
        extra, is_guess = surcharge(prices, run.usage, run.counts, discount)
        cost += prices.bill(run.usage) + extra if prices.is_known else info.bill(run.usage)
        # Whether a refusal before any output is billed depends on a category that is not in usage.
        may_be_free = run.kind == "declined" and not run.usage.output
        is_estimated |= is_guess or may_be_free or prices.is_estimate or not prices.is_known
        units = add_units(units, _units_of_run(run))
        if run.kind != "message":
            usage = Usage(*map(sum, zip(usage, run.usage, strict=True)))
    if not (info.is_known and (usage.input or runs)):
        return Charge(model, usage, None, False, units, terms, answer.usage)
    is_estimated |= info.is_estimate
    return Charge(model, usage, cost, is_estimated, units, terms, answer.usage, cost - as_text)


def _long_writes(usage: Usage, counts: Counts) -> tuple[tuple[str, float], ...]:
    long = [(unit, counts[unit]) for unit in billed_units.LONG_WRITES if unit in counts]
    written = max(usage.written, sum(count for _, count in long))
    return tuple((unit, count / written) for unit, count in long)


def _units_of(counts: Counts, terms: Terms) -> Units:
    named = {"service_tier": label(terms.tier), "region": terms.region}
    return {**counts, **{name: value for name, value in named.items() if value}}


def _units_of_run(run: Inference) -> Units:
    if run.kind == "message":
        return {"iterations": 1}
    kind = label(run.kind)
    units: Units = {
        f"{kind}_input_tokens": run.usage.input,
        f"{kind}_output_tokens": run.usage.output,
    }
    if model := label(run.model):
        units[f"{kind}_model"] = model
    return units
