"""The `tokenweir keys` commands."""

import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from tokenweir.cli.common import ConfigPath, fail, load

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from tokenweir.config.model import Config
    from tokenweir.ledger.issued_keys import KeyRow

keys = typer.Typer(help="Keys for apps and for people.", no_args_is_help=True)

Kind = Literal["table", "csv", "json"]
Format = Annotated[Kind, typer.Option("--format")]
AppName = Annotated[str | None, typer.Option("--app", help="The app.")]
UserName = Annotated[str | None, typer.Option("--user", help="The person.")]
NamesFile = Annotated[Path | None, typer.Option("--users-file", help="People, one name a line.")]

_ID_CHARS = 12
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_COLUMNS = ["id", "app", "user", "status", "created", "expires"]


@keys.command("new")
def new(
    config_file: ConfigPath = None,
    app: AppName = None,
    user: UserName = None,
    users_file: NamesFile = None,
    expires: Annotated[str | None, typer.Option(help="A lifetime, such as 90d or 12h.")] = None,
    kind: Format = "table",
) -> None:
    """Issue a key to a person. With no options, make an app key for the config."""
    from tokenweir.access.keys import key_hash, new_key

    if (app, user, users_file, expires) == (None,) * 4:
        _print_app_key(new_key(), kind)
        return
    from tokenweir.ledger.issued_keys import KeyRow, add_keys, revoke_keys

    names, now = _names(user, users_file), time.time()
    if app is None or not names:
        fail("a person's key needs --app, and --user or --users-file")
    ends = None if expires is None else now + _lifetime(expires)
    config = load(config_file)
    if app not in config.apps:
        fail(f"the config has no app named `{app}`; add it with `issued_keys: true`")
    if not config.apps[app].issued_keys:
        fail(f"the app `{app}` would refuse this key; set apps.{app}.issued_keys: true")
    made = {new_key(): name for name in names}
    rows = {key: KeyRow(key_hash(key), app, name, now, ends) for key, name in made.items()}
    with _database(config) as connection:
        add_keys(connection, list(rows.values()))
    shown = [_shown(row, now) | {"key": key} for key, row in rows.items()]
    try:
        _print(shown if users_file else shown[0], kind)
    except OSError as error:
        with _database(config) as connection:
            revoke_keys(connection, [row.hash for row in rows.values()], now)
        fail(f"the keys could not be printed, so they were revoked: {error.strerror}")
    if kind == "table":
        typer.echo("A key is shown only now, since only its hash is stored.")


@keys.command("list")
def list_keys(
    config_file: ConfigPath = None,
    app: AppName = None,
    user: UserName = None,
    kind: Format = "table",
) -> None:
    """List the issued keys."""
    from tokenweir.ledger.issued_keys import read_keys

    names = _names(user, None)
    config = load(config_file)
    with _database(config) as connection:
        rows = _matching(read_keys(connection), app, names)
    if app is not None and not rows and app not in config.apps:
        fail(f"the config has no app named `{app}`, and no key was issued for one")
    _print([_shown(row, time.time()) for row in rows], kind)


@keys.command()
def revoke(
    ids: Annotated[
        list[str] | None, typer.Argument(help="Ids from `keys list`, or the keys themselves.")
    ] = None,
    config_file: ConfigPath = None,
    app: AppName = None,
    user: UserName = None,
    users_file: NamesFile = None,
    kind: Format = "table",
) -> None:
    """Revoke keys by id, or all the keys of a person."""
    from tokenweir.access.keys import key_hash
    from tokenweir.ledger.issued_keys import read_keys, revoke_keys

    names, now = _names(user, users_file), time.time()
    if bool(ids) == bool(names):
        fail("give either ids from `keys list`, or --user or --users-file")
    wanted = {key_hash(e)[:_ID_CHARS] if e.startswith("tw-") else e.lower() for e in ids or ()}
    with _database(load(config_file)) as connection:
        rows = _matching(read_keys(connection), app, names)
        rows = [row for row in rows if names or row.hash[:_ID_CHARS] in wanted]
        if missing := set(names) - {row.end_user for row in rows}:
            fail(f"`{min(missing)}` has no issued key, so none was revoked; see `keys list`")
        if len(rows) < len(wanted):  # what was given may be a secret, so it is not repeated
            fail("an id matches no issued key, so none was revoked; see `keys list`")
        revoke_keys(connection, [row.hash for row in rows], now)
    _print([_shown(row._replace(revoked=now), now) for row in rows], kind)


def _print_app_key(key: str, kind: Kind) -> None:
    from tokenweir.access.keys import HASHED, key_hash

    digest = HASHED + key_hash(key)
    if kind != "table":
        _print({"key": key, "hash": digest}, kind)
        return
    typer.echo(f"Give the app this key. It is not stored anywhere:\n\n  {key}\n")
    typer.echo(f'Add this to the app in the config:\n\n  keys: ["{digest}"]')


def _names(user: str | None, users_file: Path | None) -> list[str]:
    from tokenweir.cli.names_file import read_name, read_names

    if user is not None and users_file:
        fail("give --user or --users-file, not both")
    try:
        if users_file:
            return read_names(users_file)
        return [] if user is None else [read_name(user)]
    except ValueError as error:
        fail(str(error) if users_file else f"--user: {error}")


def _lifetime(given: str) -> int:
    if not (found := re.fullmatch(r"([1-9][0-9]{0,4})([smhd])", given)):
        fail(
            "write --expires as a whole number from 1 to 99999 and d (days), h (hours), "
            "m (minutes) or s (seconds), such as 90d"
        )
    return int(found[1]) * _UNIT_SECONDS[found[2]]


@contextmanager
def _database(config: "Config") -> Iterator["Connection"]:
    from tokenweir.ledger import LedgerError
    from tokenweir.ledger.database import Database

    try:
        with closing(Database(config)) as database, database.connect() as connection:
            yield connection
    except LedgerError as error:
        fail(str(error))


def _matching(rows: list["KeyRow"], app: str | None, names: list[str]) -> list["KeyRow"]:
    from tokenweir.config.people import canonical_name

    people = set(names)
    found = [row for row in rows if app in (None, row.app)]
    if people:  # an earlier build stored names as they were given
        found = [row._replace(end_user=canonical_name(row.end_user).strip()) for row in found]
        found = [row for row in found if row.end_user in people]
    return sorted(found, key=lambda row: (row.app, row.end_user, row.created))


def _shown(row: "KeyRow", now: float) -> dict[str, Any]:
    from tokenweir.access.keys import Grant

    status = Grant(row.app, row.end_user, row.expires, row.revoked).status(now)
    times = (
        moment and datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        for moment in (row.created, row.expires)
    )
    values = row.hash[:_ID_CHARS], row.app, row.end_user, status, *times
    return dict(zip(_COLUMNS, values, strict=True))


def _print(shown: dict[str, Any] | list[dict[str, Any]], kind: Kind) -> None:
    from tokenweir.reports import formats

    rows = shown if isinstance(shown, list) else [shown]
    if kind == "json":
        typer.echo(formats.as_json(shown), nl=False)
    else:
        write = formats.rows_as_csv if kind == "csv" else formats.rows_as_table
        typer.echo(write(rows, list(rows[0]) if rows else _COLUMNS), nl=False)
