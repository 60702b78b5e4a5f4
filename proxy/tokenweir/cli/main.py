"""The `tokenweir` command. Heavy imports wait until a command needs them."""

import json
import signal
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import typer

from tokenweir.cli.common import ConfigPath, chosen, fail, load, open_config
from tokenweir.cli.keys import keys
from tokenweir.cli.trials import trials

T = TypeVar("T")

app = typer.Typer(
    help="An OpenAI-compatible reverse proxy that lowers the bill for model calls.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

app.add_typer(keys, name="keys")

AsApp = Annotated[str | None, typer.Option("--app", help="With this app's policies.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="Port to listen on.")]


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"tokenweir {version('tokenweir')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


@app.command()
def serve(
    config_file: ConfigPath = None,
    host: Annotated[str, typer.Option(help="Address to listen on.")] = "127.0.0.1",
    port: Port = 8080,
    workers: Annotated[int, typer.Option(min=1, help="Processes. More than one need Redis.")] = 1,
    upstream: Annotated[str | None, typer.Option(help="Send everything to this base URL.")] = None,
    cheap_model: Annotated[str | None, typer.Option(help="Model that writes summaries.")] = None,
) -> None:
    """Run the proxy."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the server can reload
    source = open_config(config_file, upstream, cheap_model)
    if workers > 1 and source.current.redis_url is None:
        fail("--workers needs Redis, or each worker would count budgets separately; set redis_url")
    from tokenweir.server.data_dir_lock import holding_data_dir
    from tokenweir.server.errors import StartError
    from tokenweir.server.workers import Supervisor, bind

    def work(is_first: bool) -> None:
        from tokenweir.server.run import run

        run(source, listener, announces=is_first)

    try:
        listener = bind(host, port)
        with holding_data_dir(source.current):
            if workers == 1:
                work(True)
            elif not Supervisor(work, listener, source).run(workers):
                raise typer.Exit(1)
    except StartError as error:
        fail(str(error))


@app.command()
def init(
    config_file: Annotated[Path, typer.Option("--config", help="Where to write.")] = Path(
        "config.yaml"
    ),
) -> None:
    """Write a commented config, and the JSON Schema that gives editors completion."""
    from importlib.resources import files

    from tokenweir.config.schema import json_schema

    schema_file = config_file.with_suffix(".schema.json")
    hint = f"# yaml-language-server: $schema={schema_file.name}\n"
    try:
        schema_file.write_text(json.dumps(json_schema(), indent=1) + "\n")
        with config_file.open("xb") as file:
            file.write(
                hint.encode() + files("tokenweir.config").joinpath("starter.yaml").read_bytes()
            )
    except FileExistsError:
        fail(f"{config_file} exists, and is left as it is. For completion, start it with:\n{hint}")
    except OSError as error:
        fail(f"cannot write {error.filename}: {error.strerror}")
    typer.echo(f"Wrote {config_file} and {schema_file}.")


@app.command()
def check(
    config_file: ConfigPath = None,
    only_app: Annotated[str | None, typer.Option("--app", help="Show only this app.")] = None,
) -> None:
    """Check the settings, and show what they would do."""
    config = load(config_file)
    from tokenweir.server.config_summary import describe, describe_app, unpriced_models

    if only_app not in (None, config.default_app, *config.apps):
        fail(f"the config has no app named `{only_app}`")
    summary = describe_app(config, only_app) if only_app else describe(config)
    typer.echo(f"{chosen(config_file) or 'The built-in config'} is valid.\n{summary}")
    if advice := unpriced_models(config):
        typer.echo(advice)


@app.command()
def demo(port: Port = 8080) -> None:
    """Show the dashboard on simulated traffic. Needs no key or network."""
    import uvloop

    from tokenweir.demo.run import run_demo
    from tokenweir.server.errors import StartError
    from tokenweir.server.workers import bind

    try:
        uvloop.run(run_demo(bind("127.0.0.1", port)))
    except StartError as error:
        fail(str(error))


@app.command()
def report(
    config_file: ConfigPath = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            help="Any of day, month, team, app, scene, model, upstream, user, tag:NAME, session, "
            "policy."
        ),
    ] = None,
    first: Annotated[str | None, typer.Option("--from", help="First day: 2027-01-01.")] = None,
    last: Annotated[str | None, typer.Option("--to", help="Last day.")] = None,
    month: Annotated[str | None, typer.Option(help="A month: 2027-01, or last.")] = None,
    team: Annotated[str | None, typer.Option(help="Only this team.")] = None,
    only_app: Annotated[str | None, typer.Option("--app", help="Only this app.")] = None,
    kind: Annotated[Literal["table", "csv", "json"], typer.Option("--format")] = "table",
) -> None:
    """Print what was spent and saved. By default, this month so far, by app."""
    config = load(config_file)
    from tokenweir.ledger import LedgerError
    from tokenweir.ledger.days import day_of
    from tokenweir.reports import formats
    from tokenweir.reports.reading import open_ledger
    from tokenweir.reports.report import build_report
    from tokenweir.reports.selection import SelectionError, read_groups, select

    given = {"from": first, "to": last, "month": month, "team": team, "app": only_app}
    try:
        selection = select(given, day_of(time.time(), config.timezone))
        groups = read_groups(",".join(by or ["app"]))
        with open_ledger(config) as queries:
            figures = build_report(queries, selection, groups)
    except (SelectionError, LedgerError) as error:
        fail(str(error))
    if kind == "table":
        title = f"Spend from {selection.first} to {selection.last}, {config.timezone}"
        typer.echo(formats.as_table(figures, title), nl=False)
    elif kind == "csv":
        typer.echo(formats.as_csv(figures), nl=False)
        typer.echo("".join(f"{note}\n" for note in figures["notes"]), nl=False, err=True)
    else:
        typer.echo(formats.as_json(figures), nl=False)


app.command()(trials)


@app.command()
def replay(
    log: Annotated[Path, typer.Argument(help="JSON Lines, plain or gzipped.")],
    config_file: ConfigPath = None,
    compare: Annotated[Path | None, typer.Option(help="A second config to compare with.")] = None,
    only_app: AsApp = None,
    model: Annotated[str | None, typer.Option(help="For lines that name no model.")] = None,
    kind: Annotated[Literal["table", "json", "html"], typer.Option("--format")] = "table",
    live: Annotated[
        bool, typer.Option("--live", help="Check cases against the real vendor.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="With --live, do not ask first.")] = False,
) -> None:
    """Forecast what the policies would save on recorded traffic."""
    config = load(config_file)
    from tokenweir.cli import replay as commands

    if live:
        if compare or kind == "html":
            fail("--live takes one config, and --format table or json")
        if not _run(commands.check_live(log, config, only_app, model, kind, yes)):
            raise typer.Exit(1)
        return
    configs = {str(chosen(config_file) or "built-in"): config}
    if compare:
        name = f"{compare} " if str(compare) in configs else str(compare)
        configs[name] = load(compare)
    typer.echo(_run(commands.forecast(log, configs, only_app, model, kind)), nl=False)


@app.command()
def explain(
    request: Annotated[Path, typer.Argument(help="A request's JSON body.")],
    config_file: ConfigPath = None,
    only_app: AsApp = None,
    scene: Annotated[str | None, typer.Option(help="In this scene.")] = None,
) -> None:
    """Show what each policy would do to one request, and why. Nothing is sent."""
    config = load(config_file)
    from tokenweir.cli import replay as commands

    typer.echo(_run(commands.explain_file(request, config, only_app, scene)))


def _run(work: Coroutine[None, None, T]) -> T:
    import asyncio
    import gc

    from tokenweir.http.errors import ApiError
    from tokenweir.util.labels import printable

    gc.set_threshold(100_000)
    try:
        return asyncio.run(work)
    except ApiError as error:
        fail(printable(str(error)))
    except OSError as error:
        fail(f"cannot read {error.filename}: {error.strerror}")
