"""One call's row, as the dashboard and `/api/requests/ID` show it."""

import orjson

from tokenweir.config.money import Currency
from tokenweir.reports.queries import Row
from tokenweir_policies.core.costs import NANOS_PER_USD
from tokenweir_policies.engine.memory import MIN_RECORDED_TOKENS


def shown_call(row: Row, currency: Currency) -> Row:
    rate = (row["rate"] if row["currency"] == currency.code else currency.per_usd) / NANOS_PER_USD
    details = orjson.loads(row["details"] or "{}")
    for name in ("saved", "shadow_saved"):
        details[name] = {policy: nanos * rate for policy, nanos in details.get(name, {}).items()}
    return row | {
        **{name: row[name] and row[name] * rate for name in ("cost", "baseline")},
        "cost_usd": row["cost"] and row["cost"] / NANOS_PER_USD,
        "currency": currency.code,
        "details": details,
        **{name: orjson.loads(row[name] or "{}") for name in ("units", "tags")},
        "why_no_saving": _why_no_saving(row, details),
    }


def _why_no_saving(row: Row, details: Row) -> str | None:
    if row["kind"] != "request" or (row["baseline"] or 0) > (row["cost"] or 0):
        return None
    decisions = details.get("decisions", {}).values()
    reasons = {
        "The conversation was held out, to measure the savings.": (row["cohort"] or 0) < 0,
        "The request failed.": row["status"] >= 400,
        "The call is unpriced, so no saving can be worked out.": row["cost"] is None,
        "Policies acted, but gained nothing on this call.": details.get("policies"),
        "The caller skipped policies with x-tokenweir-skip.": "skipped" in decisions,
        "The policies that would have acted are in shadow.": any(details["shadow_saved"].values()),
        "The prompt was too short to shorten or cache, and no other policy applied.": (
            0 < row["input_tokens"] < MIN_RECORDED_TOKENS
        ),
    }
    default = "No policy that is switched on found anything to save."
    return next((reason for reason, applies in reasons.items() if applies), default)
