"""The ledger's columns, for writers that must start without loading SQLAlchemy."""

from typing import NamedTuple


class Totals(NamedTuple):
    keys: tuple[str, ...]
    measures: tuple[str, ...]
    """Summed, except that those named `max_…` keep the maximum."""


def _totals(keys: str, measures: str) -> Totals:
    return Totals(tuple(keys.split()), tuple(measures.split()))


TOKEN_COLUMNS = "input_tokens cached_tokens written_tokens output_tokens reasoning_tokens"
REQUEST_COLUMNS = (
    "time day request_id kind endpoint app team scene end_user session trace_id upstream "
    f"requested_model model status outcome seconds attempts {TOKEN_COLUMNS} estimated cost "
    "baseline currency rate cohort details units tags vendor_request_id"
).split()
"""A new column goes last, and may be null: a spool can hold an older release's shorter rows."""
FIRST_WIDTH = REQUEST_COLUMNS.index("details") + 1

_SOURCE = "day app team scene model"
_GROUP = "app team name named_by currency rate"
_GROUP_MEASURES = (
    "requests unpriced estimated input_tokens cached_tokens output_tokens cost baseline "
    "shadow_saved written_tokens reasoning_tokens"
)
"""A new measure goes last: a spool can hold an older release's shorter totals."""
FIRST_GROUP_WIDTH = _GROUP_MEASURES.split().index("shadow_saved") + 1
USER, UPSTREAM, TAG_PREFIX = "user", "upstream", "tag:"
"""Each `dimension` of the `…_groups` tables, which hold what `daily` is not keyed by.

Every call is counted under `user` and `upstream`, and under `tag:NAME` only if it has that tag.
"""
TOTALS = {
    "daily": _totals(
        f"{_SOURCE} currency rate",
        f"requests own_calls errors unpriced estimated lost_rows {TOKEN_COLUMNS} cost baseline "
        "shadow_saved max_cost",
    ),
    "daily_policies": _totals(f"{_SOURCE} currency rate policy", "requests saved shadow_saved"),
    "daily_sizes": _totals(f"{_SOURCE} bucket", "requests replies"),
    "daily_cohorts": _totals(
        "day app team cohort", "requests cost baseline output_tokens parse_failures cut_offs"
    ),
    "recent": _totals(
        "slot app scene model tool",
        "requests tokens cost parse_failures vendor_errors oversized max_tokens",
    ),
    "daily_groups": _totals(f"dimension day {_GROUP}", _GROUP_MEASURES),
    # The same by month, so that a month's figures read one row for each name.
    "monthly_groups": _totals(f"dimension month {_GROUP}", _GROUP_MEASURES),
}
