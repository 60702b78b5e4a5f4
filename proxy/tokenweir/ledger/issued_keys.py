"""The table of issued keys. It holds their hashes, and a row is never deleted."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from tokenweir.ledger.tables import issued_keys as table


class KeyRow(NamedTuple):
    hash: str
    app: str
    end_user: str
    created: float
    expires: float | None
    revoked: float | None = None


def add_keys(connection: sa.Connection, keys: Sequence[KeyRow]) -> None:
    connection.execute(sa.insert(table), [key._asdict() for key in keys])


def read_keys(connection: sa.Connection) -> list[KeyRow]:
    statement = sa.select(*(table.c[name] for name in KeyRow._fields))
    return [KeyRow(*row) for row in connection.execute(statement)]


def revoke_keys(connection: sa.Connection, hashes: Sequence[str], now: float) -> None:
    for digest in sorted(hashes):
        is_live = table.c.hash == digest, table.c.revoked.is_(None)
        connection.execute(sa.update(table).where(*is_live).values(revoked=now))


def keys_version(connection: sa.Connection) -> tuple[object, ...]:
    """Changes whenever a key is issued or revoked, whatever the clocks of the machines say."""
    marks = sa.func.count(), sa.func.count(table.c.revoked), sa.func.max(table.c.created)
    return tuple(connection.execute(sa.select(*marks)).one())
