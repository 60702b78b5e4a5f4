"""The work of `tokenweir replay` and `tokenweir explain`."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

import typer
from rich.console import Console
from rich.progress import Progress

from tokenweir.config.model import Config
from tokenweir.http.errors import ApiError, bad_request
from tokenweir.replay import explain, formats, live
from tokenweir.replay.forecast import Forecast
from tokenweir.replay.log import LogReader
from tokenweir.replay.simulator import Simulator
from tokenweir.reports.formats import as_json
from tokenweir.telemetry.entry import usd
from tokenweir.util.labels import printable

_MAX_WARNINGS = 100


class Warnings:
    def __init__(self, path: Path) -> None:
        self._path, self.count = path, 0

    def __call__(self, number: int, problem: str) -> None:
        self.count += 1
        if self.count <= _MAX_WARNINGS:
            print(printable(f"{self._path}:{number}: {problem}"), file=sys.stderr)


def _reader(model: str | None, warn: Warnings) -> LogReader:
    # An argument that is not UTF-8 arrives with lone surrogates, which JSON encoders refuse.
    return LogReader(model and printable(model), warn)


def _warn_of_failures(*simulators: Simulator) -> None:
    failures = {name: first for each in simulators for name, first in each.failures.items()}
    for policy, (error, where) in failures.items():
        problem = f"The policy `{policy}` failed with {error} at {where}."
        print(
            printable(f"{problem} Where it failed, the request went on without it."),
            file=sys.stderr,
        )


async def forecast(
    log: Path, configs: Mapping[str, Config], app: str | None, model: str | None, kind: str
) -> bytes:
    simulators = {name: Simulator(config, app) for name, config in configs.items()}
    forecasts = [Forecast(printable(name), simulator) for name, simulator in simulators.items()]
    warn, console = Warnings(log), Console(stderr=True)
    progress = Progress(console=console, transient=True, disable=not console.is_terminal)
    with log.open("rb") as file, progress:
        bar = progress.add_task("Replaying", total=log.stat().st_size or None)
        async for line in _reader(model, warn).lines(file):
            try:
                for recorded in line.turns:
                    for each in forecasts:
                        await each.add(line, recorded)
            except ApiError as error:
                warn(line.number, str(error))
            if not progress.disable and file.seekable():
                progress.update(bar, completed=file.tell())
    for each in forecasts:
        await each.finish()
    _warn_of_failures(*simulators.values())
    results = [each.result() for each in forecasts]
    for result in results:
        result["totals"]["skipped_lines"] = warn.count
    if not results[0]["totals"]["requests"]:
        raise bad_request(
            f"{log} holds no request. It must be JSON Lines in UTF-8, plain or gzipped."
        )
    if kind == "json":
        return as_json(results[0] | ({"compared": results[1]} if results[1:] else {}))
    return (formats.as_html if kind == "html" else formats.as_table)(results)


async def check_live(
    log: Path, config: Config, app: str | None, model: str | None, kind: str, is_agreed: bool
) -> bool:
    """False if the policies lower the pass rate."""
    warn, cases = Warnings(log), []
    with log.open("rb") as file:
        async for line in _reader(model, warn).lines(file):
            try:
                live.expected_of(line)
                cases.append(line)
            except ApiError as error:
                warn(line.number, str(error))
    if warn.count or not cases:
        raise bad_request(f"Nothing was sent. Every line of {log} must be a case.")
    rehearsal = Simulator(config, app)
    for case in cases:
        await explain.send_in_turn(rehearsal, case)
    _warn_of_failures(rehearsal)  # before any money is spent
    cost = await live.estimate(config, app, cases)
    price = "an unknown amount" if cost is None else f"about ${usd(round(cost, -3))}"
    print(f"{len(cases)} cases, each sent twice, will cost {price}.", file=sys.stderr)
    if not is_agreed:
        typer.confirm("Send them?", abort=True, err=True)
    rows = await live.check(config, app, cases, os.environ.get("TOKENWEIR_API_KEY"), warn)
    totals = {name: sum(row[name] for row in rows) for name in ("direct", "with_policies")}
    if kind == "json":
        typer.echo(as_json({"totals": {"cases": len(rows), **totals}, "rows": rows}), nl=False)
    else:
        for row in rows:
            if row["direct"] != row["with_policies"]:
                side = "direct" if row["direct"] else "with the policies"
                acted = ", ".join(row["policies"]) or "none"
                print(f"Line {row['line']} passes only {side}. Acted: {acted}")
        print(
            "Of {}, {direct} pass direct and {with_policies} with the policies.".format(
                len(rows), **totals
            )
        )
    return totals["with_policies"] >= totals["direct"]


async def explain_file(path: Path, config: Config, app: str | None, scene: str | None) -> str:
    line = await LogReader(None, Warnings(path)).read(1, path.read_bytes())
    line = line._replace(scene=scene or line.scene)
    simulator = Simulator(config, app)
    lines = await explain.explain(simulator, line)
    _warn_of_failures(simulator)
    return "\n".join(lines)
