"""Writes spend as FOCUS 1.2, the CSV that FinOps tools read."""

import functools
import json
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any
from urllib.parse import urlsplit

from tokenweir.http.errors import ApiError
from tokenweir.ledger.days import start_of
from tokenweir.reports.formats import csv_cell
from tokenweir.reports.queries import Queries
from tokenweir.reports.report import build_report
from tokenweir.reports.selection import Selection, SelectionError, days_in_month
from tokenweir.upstreams.upstream import Upstream, Upstreams

Row = dict[str, Any]

COLUMNS = (
    "BilledCost EffectiveCost ListCost ContractedCost BillingCurrency BillingAccountId "
    "BillingAccountName BillingPeriodStart BillingPeriodEnd ChargePeriodStart ChargePeriodEnd "
    "ChargeCategory ChargeClass ChargeDescription ChargeFrequency PricingQuantity PricingUnit "
    "ConsumedQuantity ConsumedUnit InvoiceIssuerName ProviderName PublisherName ServiceName "
    "ServiceCategory ServiceSubcategory Tags x_Team x_App x_Model x_Requests x_UnpricedCalls "
    "x_EstimatedCalls"
).split()
_USUAL_GROUPS = ("team", "app", "scene", "model")
_VENDORS = {"openai": "OpenAI", "anthropic": "Anthropic", "azure": "Microsoft", "google": "Google"}
_UNKNOWN = "Unknown"


def export(
    queries: Queries, selection: Selection, by: Sequence[str] = ()
) -> tuple[bytes, list[str]]:
    """The CSV, with a row for each day and group, and the notes that go with it."""
    if "policy" in by:
        raise SelectionError("FOCUS holds costs, and a policy has none; leave `policy` out of --by")
    groups = [name for name in by or _USUAL_GROUPS if name not in ("day", "month")]
    report = build_report(queries, selection, ["day", *groups])
    upstreams = Upstreams(queries.config)
    # FOCUS allows no empty cost, and 0 would call these free.
    rows = [row for row in report["rows"] if row["cost_usd"] or not row["unpriced"]]
    charges = [
        _charge(row, groups)
        | _periods(row["day"], selection, queries.config.timezone)
        | _provider(_upstream_of(row, upstreams))
        for row in rows
    ]
    lines = [",".join(COLUMNS), *(",".join(_cell(each[n]) for n in COLUMNS) for each in charges)]
    notes = list(report["notes"])
    if len(rows) < len(report["rows"]):
        notes.append("Rows with no priced call are left out. `tokenweir reprice` can price them.")
    return "".join(f"{line}\r\n" for line in lines).encode(), notes


def _charge(row: Row, groups: list[str]) -> Row:
    tokens = float(row["input_tokens"] + row["output_tokens"])
    tags = {name: row[name] for name in groups if row[name]}
    description = f"Calls to {row.get('model') or 'models'}"
    if row["unpriced"]:
        description += f"; the cost leaves out {row['unpriced']:,} unpriced"
    costs = "BilledCost", "EffectiveCost", "ListCost", "ContractedCost"
    return {
        **dict.fromkeys(costs, row["cost_usd"]),
        "BillingCurrency": "USD",
        "ChargeCategory": "Usage",
        "ChargeClass": None,
        "ChargeDescription": description,
        "ChargeFrequency": "Usage-Based",
        **dict.fromkeys(("PricingQuantity", "ConsumedQuantity"), tokens),
        **dict.fromkeys(("PricingUnit", "ConsumedUnit"), "Tokens"),
        "ServiceCategory": "AI and Machine Learning",
        "ServiceSubcategory": "Generative AI",
        "Tags": json.dumps(tags, ensure_ascii=False) if tags else None,
        **{f"x_{name.title()}": row.get(name) or None for name in ("team", "app", "model")},
        "x_Requests": row["requests"],
        "x_UnpricedCalls": row["unpriced"],
        "x_EstimatedCalls": row["estimated"],
    }


def _periods(day: str | None, selection: Selection, timezone: str) -> Row:
    """The report's row for the rest has no day, and spans the whole selection."""
    first, last = (date.fromisoformat(day),) * 2 if day else (selection.first, selection.last)
    return {
        "ChargePeriodStart": _moment(first, timezone),
        "ChargePeriodEnd": _moment(last + timedelta(1), timezone),
        "BillingPeriodStart": _moment(first.replace(day=1), timezone),
        "BillingPeriodEnd": _moment(last.replace(day=1) + timedelta(days_in_month(last)), timezone),
    }


@functools.lru_cache(1024)
def _moment(day: date, timezone: str) -> str:
    return f"{datetime.fromtimestamp(start_of(day, timezone), UTC):%Y-%m-%dT%H:%M:%SZ}"


def _upstream_of(row: Row, upstreams: Upstreams) -> Upstream | str:
    """Totals by model do not say which upstream answered, so the config's choice stands in."""
    if name := row.get("upstream"):
        return upstreams.named.get(name) or str(name)
    if len(upstreams.all) == 1:
        return upstreams.default
    try:
        return upstreams.serving(row["model"]) if row.get("model") else _UNKNOWN
    except ApiError:
        return _UNKNOWN


def _provider(upstream: Upstream | str) -> Row:
    if isinstance(upstream, str):
        account = name = upstream
    elif upstream.vendor == "unknown":
        account, name = upstream.name, urlsplit(upstream.settings.base_url).hostname or _UNKNOWN
    else:
        account, name = upstream.name, _VENDORS.get(upstream.vendor, upstream.vendor)
    return {
        **dict.fromkeys(("BillingAccountId", "BillingAccountName"), account),
        **dict.fromkeys(("InvoiceIssuerName", "ProviderName", "PublisherName"), name),
        "ServiceName": f"{name} API",
    }


def _cell(value: Any) -> str:
    """Text is always quoted. A null is not, since FOCUS tells it from an empty string."""
    if value is None:
        return ""
    cell = csv_cell(value)
    return '"' + cell.replace('"', '""') + '"' if isinstance(cell, str) else repr(cell)
