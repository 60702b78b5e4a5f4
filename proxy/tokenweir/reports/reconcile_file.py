"""Reads what OpenAI's or Anthropic's cost API returned."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from tokenweir.util.labels import label, some_of
from tokenweir_policies.core.costs import NANOS_PER_USD

_EXPECTED = (
    "expected what OpenAI's /v1/organization/costs or Anthropic's /v1/organizations/cost_report "
    "returned: one page, an array of pages, or a page on each line"
)
_NANOS_PER_CENT = NANOS_PER_USD // 100
_MAX_AMOUNT = 10**12
_TOKENS_PER_UNIT = {"tokens": 1, "1000_tokens": 1000}
# As in `gpt-4o-2024-08-06, input`, perhaps after a prefix such as `batch api | `.
_MODEL_IN_LINE_ITEM = re.compile(r"(?:.*\| *)?([^\s,|]+)(?: [a-z ]+)?, .+")
# What may lie between pages: space, and the headers that `curl -i` saves.
_SPACE = re.compile(r"(?:[\s\ufeff]|HTTP/[\d.]+ \d{3}.*\n(?:[\w-]+:.*\n)*)*")


class CostFileError(ValueError):
    pass


class Line(NamedTuple):
    """One amount that the vendor billed, in billionths of a dollar."""

    day: date
    model: str | None
    description: str | None
    cost: int
    list_cost: int | None
    tokens: int | None = None


class VendorCosts(NamedTuple):
    vendor: str
    days: list[date]
    """The UTC days that the file covers, with those on which nothing was billed."""
    lines: list[Line]
    warnings: list[str]


def read_costs(content: bytes) -> VendorCosts:
    pages = list(_pages(content))
    try:
        costs = _read_pages(pages)
    except CostFileError:
        raise
    except KeyError as error:
        raise CostFileError(f"an entry has no `{error.args[0]}`; {_EXPECTED}") from None
    except (ArithmeticError, AttributeError, OSError, TypeError, ValueError):
        raise CostFileError(f"an entry has a value of the wrong kind; {_EXPECTED}") from None
    if pages[-1].get("has_more"):
        costs.warnings.append(
            "The last page says `has_more`, so the file is incomplete. "
            "Fetch its `next_page`, and add that to the file."
        )
    return costs


def _pages(content: bytes) -> Iterator[dict[str, Any]]:
    decoder, values = json.JSONDecoder(parse_float=Decimal), []
    try:
        text = content.decode(json.detect_encoding(content))  # PowerShell writes UTF-16
        at = 0
        while (space := _SPACE.match(text, at)) and space.end() < len(text):
            value, at = decoder.raw_decode(text, space.end())
            values += value if isinstance(value, list) else [value]
    except json.JSONDecodeError as error:
        raise CostFileError(f"line {error.lineno} is not JSON; {_EXPECTED}") from None
    except (ArithmeticError, RecursionError, ValueError):
        raise CostFileError(f"it is not JSON; {_EXPECTED}") from None
    for page in values:
        if isinstance(page, dict) and page.get("error"):
            raise CostFileError("it holds an error from the vendor; both APIs need an admin key")
        if isinstance(page, dict) and page.keys() & {"start_time", "starting_at"}:
            yield {"data": [page]}  # a script that follows `next_page` often keeps only these
        elif isinstance(page, dict) and isinstance(page.get("data"), list):
            yield page
        else:
            raise CostFileError(f"a page has no `data` list; {_EXPECTED}")


def _read_pages(pages: list[dict[str, Any]]) -> VendorCosts:
    vendors, seen, repeated = set[str](), dict[tuple[date, str], list[Line]](), set[str]()
    for bucket in (bucket for page in pages for bucket in page["data"]):
        if "start_time" in bucket:
            vendors.add("openai")
            day = _day(
                *(datetime.fromtimestamp(bucket[n], UTC) for n in ("start_time", "end_time"))
            )
            lines = [_openai_line(day, result) for result in bucket["results"]]
        elif "starting_at" in bucket:
            vendors.add("anthropic")
            day = _day(*(datetime.fromisoformat(bucket[n]) for n in ("starting_at", "ending_at")))
            # The analytics API has an entry for each group, in place of a bucket of results.
            results = [bucket["group"] | bucket["cost"]] if "group" in bucket else bucket["results"]
            lines = [_anthropic_line(day, result) for result in results]
        else:
            raise CostFileError(f"an entry has no `start_time` or `starting_at`; {_EXPECTED}")
        if len(vendors) > 1:
            raise CostFileError("it mixes OpenAI's and Anthropic's pages; give each its own file")
        if (known := seen.setdefault((day, repr(bucket.get("group"))), lines)) is not lines:
            if known != lines:
                raise CostFileError(f"it has {day} twice, with different costs; fetch it again")
            repeated.add(str(day))
    if not seen:
        raise CostFileError(f"it covers no day; {_EXPECTED}")
    days, warnings = sorted({day for day, _ in seen}), []
    if repeated:
        warnings.append(f"Repeated in the file, and counted once: {some_of(sorted(repeated))}.")
    between = {days[0] + timedelta(n) for n in range((days[-1] - days[0]).days)}
    if missing := sorted(map(str, between - set(days))):
        warnings.append(f"Not in the file, and not compared: {some_of(missing)}.")
    lines = [line for some in seen.values() for line in some]
    return VendorCosts(vendors.pop(), days, lines, warnings)


def _day(start: datetime, end: datetime) -> date:
    start, end = (each.astimezone(UTC) if each.tzinfo else each for each in (start, end))
    if start.time() != time() or not start < end <= start + timedelta(1):
        raise CostFileError("its buckets are not UTC days; fetch it with a bucket width of 1d")
    return start.date()


def _openai_line(day: date, result: dict[str, Any]) -> Line:
    if result.get("object", "organization.costs.result") != "organization.costs.result":
        raise CostFileError(f"it holds usage, and no costs; {_EXPECTED}")

    def nanos(amount: dict[str, Any]) -> int:
        return _nanos(amount.get("value") or 0, amount.get("currency"), NANOS_PER_USD)

    item, listed = result.get("line_item"), result.get("list_amount")
    named = _MODEL_IN_LINE_ITEM.fullmatch(label(item) or "")
    quantity, per = result.get("quantity"), _TOKENS_PER_UNIT.get(result.get("quantity_unit", ""))
    return Line(
        day,
        label(result.get("model") or (named[1] if named else None)),
        label(item),
        nanos(result["amount"] or {}),
        nanos(listed) if listed else None,
        round(_number(quantity) * per) if per and quantity is not None else None,
    )


def _anthropic_line(day: date, result: dict[str, Any]) -> Line:
    if "output_tokens" in result:
        raise CostFileError(f"it holds usage, and no costs; {_EXPECTED}")
    currency, listed = result.get("currency"), result.get("list_amount")
    kind = result.get("cost_type")
    return Line(
        day,
        label(result.get("model")),
        label(result.get("description") or (None if kind == "tokens" else kind)),
        _nanos(result["amount"], currency, _NANOS_PER_CENT),
        None if listed is None else _nanos(listed, currency, _NANOS_PER_CENT),
    )


def _nanos(amount: Any, currency: str | None, per_unit: int) -> int:
    if (currency or "usd").lower() != "usd":
        raise CostFileError(f"its amounts are in {label(currency)}, and only USD can be compared")
    return round(_number(amount) * per_unit)


def _number(value: Any) -> Decimal:
    if not abs(number := Decimal(str(value))) < _MAX_AMOUNT:
        raise ValueError
    return number
