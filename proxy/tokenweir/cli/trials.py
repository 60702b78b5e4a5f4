"""The `tokenweir trials` command."""

import json
import shutil
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from tokenweir.cli.common import ConfigPath, fail, load

if TYPE_CHECKING:
    from tokenweir.config.model import Config

_MIN_WIDTH, _MAX_WIDTH = 40, 120
_HOW_TO_START = """\
A task appears once an app with the `trial` policy has repeated a prompt's
template a few times. Both models need a known price. To turn the policy on:

  apps:
    {app}:
      policies:
        trial: {{models: [CHEAPER_MODEL], daily_usd: 1}}"""


def trials(
    config_file: ConfigPath = None,
    app: Annotated[str | None, typer.Option("--app", help="Only this app.")] = None,
    task: Annotated[str | None, typer.Option(help="One task, with its disagreements.")] = None,
    kind: Annotated[Literal["table", "json"], typer.Option("--format")] = "table",
) -> None:
    """Show how cheaper models have done on each task."""
    config = load(config_file)
    from tokenweir.reports.trial_text import TrialText

    rows = _read(config, app)
    if not rows and app not in (None, config.default_app, *config.apps):
        fail(f"the config has no app named `{app}`")
    if task is not None:
        rows = [_with_answers(config, row) for row in rows if row["task"] == task]
        if not rows:
            fail(
                f"there is no task `{task}`{f' in `{app}`' if app else ''}; see `tokenweir trials`"
            )
    width = max(_MIN_WIDTH, min(_MAX_WIDTH, shutil.get_terminal_size().columns))
    text = TrialText(config.currency.code, width)
    if kind == "json":
        # Unlike orjson, this escapes every character that a terminal could take as a command.
        typer.echo(json.dumps({"currency": config.currency.code, "tasks": rows}, indent=2))
    elif task is not None:
        typer.echo(text.task(rows[0], captures=_captures(config, rows[0]["app"])))
    elif rows:
        typer.echo(text.table(rows))
    else:
        typer.echo(f"No task{f' of `{app}`' if app else ''} is on trial.\n")
        typer.echo(_HOW_TO_START.format(app=app or config.default_app))


def _read(config: "Config", app: str | None) -> list[dict[str, Any]]:
    from tokenweir.ledger import LedgerError
    from tokenweir.reports.reading import NoLedgerError, open_ledger
    from tokenweir.reports.trials import trial_rows

    try:
        with open_ledger(config) as queries:
            return trial_rows(queries.tasks(), config, {} if app is None else {"app": app})
    except NoLedgerError as error:
        typer.echo(str(error), err=True)
        return []
    except LedgerError as error:
        fail(str(error))


def _captures(config: "Config", app: str) -> bool:
    return app in config.apps and config.apps[app].capture


def _with_answers(config: "Config", row: dict[str, Any]) -> dict[str, Any]:
    from tokenweir.pipeline.capture import DISAGREEMENTS_FILE
    from tokenweir.reports.trials import with_answers

    file = config.data_dir / DISAGREEMENTS_FILE
    try:
        return with_answers(row, file if _captures(config, row["app"]) else None)
    except OSError as error:
        fail(f"cannot read {file}: {error.strerror}")
