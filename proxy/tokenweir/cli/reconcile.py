"""The `tokenweir reconcile` command."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from tokenweir.cli.common import ConfigPath, fail, load


def reconcile(
    file: Annotated[Path, typer.Argument(help="What OpenAI's or Anthropic's cost API returned.")],
    config_file: ConfigPath = None,
    upstream: Annotated[
        list[str] | None,
        typer.Option(help="Compare with this upstream. By default, all of that vendor's."),
    ] = None,
    kind: Annotated[Literal["table", "json"], typer.Option("--format")] = "table",
) -> None:
    """Set a vendor's costs beside the ledger, and name the likely cause of each gap."""
    config = load(config_file)
    from tokenweir.ledger import LedgerError
    from tokenweir.reports import formats
    from tokenweir.reports.month_end import open_database
    from tokenweir.reports.reconcile import reconcile as compare
    from tokenweir.reports.reconcile_file import CostFileError, read_costs
    from tokenweir.reports.reconcile_text import as_text
    from tokenweir.reports.selection import SelectionError

    try:
        costs = read_costs(sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes())
    except OSError as error:
        fail(f"cannot read {file}: {error.strerror}")
    except CostFileError as error:
        fail(f"cannot use {file}: {error}")
    try:
        with open_database(config) as database, database.connect() as connection:
            report = compare(connection, config, costs, upstream or ())
    except (SelectionError, LedgerError) as error:
        fail(str(error))
    typer.echo(f"{as_text(report)}\n" if kind == "table" else formats.as_json(report), nl=False)
    for warning in report["warnings"]:
        typer.echo(warning, err=True)
