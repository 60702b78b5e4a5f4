"""The `tokenweir reprice` command."""

import time
from collections import defaultdict
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from tokenweir.cli.common import ConfigPath, fail, load

if TYPE_CHECKING:
    from tokenweir.ledger.corrections import Correction
    from tokenweir.reports.reprice import Plan

_ALL_DAYS = timedelta(3650)


def reprice(
    config_file: ConfigPath = None,
    first: Annotated[str | None, typer.Option("--from", help="First day: 2027-01-01.")] = None,
    last: Annotated[str | None, typer.Option("--to", help="Last day.")] = None,
    month: Annotated[str | None, typer.Option(help="A month: 2027-01, or last.")] = None,
    model: Annotated[str | None, typer.Option(help="Only this model.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Price past calls that had no price, or the fallback price. By default, on every day."""
    config = load(config_file)
    from tokenweir.ledger import LedgerError, corrections
    from tokenweir.ledger.days import day_of
    from tokenweir.reports.month_end import open_database
    from tokenweir.reports.reprice import estimates_without_rows, plan_repricing
    from tokenweir.reports.selection import SelectionError, select

    given = {"from": first, "to": last, "month": month, "model": model}
    try:
        selection = select(given, day_of(time.time(), config.timezone))
        if not (first or month):
            selection = selection.over(selection.last - _ALL_DAYS, selection.last)
        with open_database(config) as database:
            with database.connect() as connection:
                plan = plan_repricing(connection, config, selection)
                gone = estimates_without_rows(connection, selection) if config.fallback_price else 0
            typer.echo("\n".join([*_changes(plan), *_left(plan, gone)]))
            if not plan.corrections:
                return
            # No transaction is open while a person thinks.
            if not (yes or _is_confirmed()):
                fail("Nothing was changed. To apply this, answer y or give --yes.")
            with database.connect() as connection:
                corrections.apply(connection, config, plan.corrections)
    except (SelectionError, LedgerError) as error:
        fail(str(error))
    typer.echo(f"Repriced {_calls(len(plan.corrections))}.")


def _is_confirmed() -> bool:
    try:
        return typer.confirm("\nApply this to the ledger?")
    except typer.Abort:
        typer.echo()
        return False


def _changes(plan: "Plan") -> list[str]:
    from tokenweir.reports.formats import aligned

    if not plan.corrections:
        return ["There is nothing to reprice."]
    groups = defaultdict[tuple[str, str, str], list["Correction"]](list)
    for each in plan.corrections:
        was = "unpriced" if each.before.cost is None else "fallback"
        groups[each.booked_under["day"][:7], each.before.served_model, was].append(each)
    lines = [
        ["month", "model", "was", "calls", "before usd", "after usd", "change usd"],
        *([*key, *_figures(some)] for key, some in sorted(groups.items())),
        ["total", "", "", *_figures(plan.corrections)],
    ]
    return aligned(lines, 3)


def _figures(corrections: "list[Correction]") -> list[str]:
    from tokenweir_policies.core.costs import NANOS_PER_USD

    before = sum(each.before.cost or 0 for each in corrections) / NANOS_PER_USD
    after = sum(each.after.cost or 0 for each in corrections) / NANOS_PER_USD
    was = f"{before:,.6f}" if before else "unpriced"
    return [f"{len(corrections):,}", was, f"{after:,.6f}", f"{after - before:+z,.6f}"]


def _left(plan: "Plan", estimates_gone: int) -> list[str]:
    from tokenweir.reports.reprice import REASONS

    lines = [
        f"  {model or '(no model)'}, {_calls(count)}: {REASONS[reason]}"
        for (model, reason), count in sorted(plan.left.items())
    ]
    if estimates_gone:
        lines.append(f"  {_calls(estimates_gone)} with an estimated cost: {REASONS['rows_gone']}")
    return ["", "Cannot be repriced:", *lines] if lines else []


def _calls(count: int) -> str:
    return "1 call" if count == 1 else f"{count:,} calls"
