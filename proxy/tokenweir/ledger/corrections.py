"""Changes the cost of calls that are already booked, in their rows and in every total."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from tokenweir.config.model import Config
from tokenweir.ledger import LedgerError, tables
from tokenweir.ledger.batch import Batch, BatchBuilder, Key
from tokenweir.ledger.columns import REQUEST_COLUMNS, TOKEN_COLUMNS, TOTALS, UPSTREAM, USER
from tokenweir.telemetry.entry import Entry
from tokenweir.util.labels import OTHER
from tokenweir_policies.core.costs import Usage

_LOCK = 0x7265707269
_CHANGED = ("cost", "baseline", "estimated", "details")
_SAME_IN_ENTRY = (
    "time request_id kind endpoint app team scene end_user upstream status outcome cohort cost "
    "baseline"
).split()
_GROUP_KEYS, _GROUP_MEASURES = TOTALS["daily_groups"]
_COUNTED = [_GROUP_MEASURES.index(name) for name in ("unpriced", "estimated", "cost")]


class Correction(NamedTuple):
    address: Any
    """Where the database keeps the row, which has no key of its own."""
    booked_under: dict[str, Any]
    """The keys that the config, and the limits on names, gave the call at the time."""
    before: Entry
    after: Entry

    @classmethod
    def of(cls, row: sa.RowMapping, before: Entry, after: Entry) -> "Correction":
        keys = {name: row[name] for name in ("day", "scene", "model", "currency", "rate")}
        return cls(row["address"], keys, before, after)


def select_rows(connection: sa.Connection) -> sa.Select[Any]:
    address = "rowid" if _is_sqlite(connection) else "CAST(ctid AS text)"
    return sa.select(tables.requests, sa.literal_column(address).label("address"))


def entry_of(row: sa.RowMapping) -> Entry:
    details = json.loads(row["details"] or "{}")
    return Entry(
        **{name: row[name] for name in _SAME_IN_ENTRY},
        **{name: details.get(name, {}) for name in ("policies", "decisions")},
        **{name: details.get(name, {}) for name in ("saved", "shadow_saved")},
        flags=tuple(details.get("flags", ())),
        tools=tuple(details.get("tools", ())),
        model=row["requested_model"],
        served_model=row["model"],
        usage=Usage(*(row[name] for name in TOKEN_COLUMNS.split())),
        is_estimated=row["estimated"],
        units=json.loads(row["units"] or "{}"),
        tags=json.loads(row["tags"] or "{}"),
    )


def apply(connection: sa.Connection, config: Config, corrections: Sequence[Correction]) -> None:
    """All or nothing. Totals get differences, so a proxy can go on adding to them."""
    rows, differences = [], list[tuple[str, Key, list[int]]]()
    # Worked out before the lock is taken, to keep a running proxy's writes waiting less.
    for each in corrections:
        before, after = _booked(config, each.before), _booked(config, each.after)
        row = dict(zip(REQUEST_COLUMNS, after.rows[0], strict=True))
        rows.append(
            {f"new_{name}": row[name] for name in _CHANGED}
            | {"address": each.address, "old_id": row["request_id"], "old_cost": each.before.cost}
        )
        differences += _differences(before, after, each.booked_under)
    if not rows:
        return
    if _is_sqlite(connection):
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK)))
    change, groups = Batch(), _Groups(connection)
    for table, key, values in differences:
        if found := groups.find(key, values) if table == "daily_groups" else key:
            change.add(table, found, values)
    change.add_months()
    _update_rows(connection, rows)
    # In the order that the proxy writes them, so that the two cannot deadlock.
    for table, totals in sorted(change.totals.items()):
        _update_totals(connection, tables.metadata.tables[table], sorted(totals.items()))


def _booked(config: Config, entry: Entry) -> Batch:
    """A new builder each time, so that no limit on names is reached."""
    batch = Batch()
    BatchBuilder(config).enter(batch, [entry])
    return batch


def _differences(
    before: Batch, after: Batch, booked_under: dict[str, Any]
) -> Iterator[tuple[str, Key, list[int]]]:
    change = Batch()
    for sign, batch in ((-1, before), (1, after)):
        for table, totals in batch.totals.items():
            keys, measures = TOTALS[table]
            for key, values in totals.items():
                own = tuple(booked_under.get(n, part) for n, part in zip(keys, key, strict=True))
                signed = [
                    0 if name.startswith("max_") else sign * value
                    for name, value in zip(measures, values, strict=True)
                ]
                change.add(table, own, signed)
    for table, totals in change.totals.items():
        yield from ((table, key, values) for key, values in totals.items() if any(values))


class _Groups:
    """Finds the total by person or tag that holds a call.

    A row does not say whether a key named its person, or whether a name was past the limit.
    """

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._loaded: set[Key] = set()
        self._totals: dict[Key, list[int]] = {}

    def find(self, key: Key, change: list[int]) -> Key | None:
        """None if the call was booked before these totals were kept, or its tag was not kept."""
        self._load(key[:4])
        given = dict(zip(_GROUP_KEYS, key, strict=True))
        name, named_by = given["name"], given["named_by"]
        names = [(name, named_by)]
        if given["dimension"] == USER:
            names.append((name, "key"))
        if name and given["dimension"] != UPSTREAM:
            names.append((OTHER, named_by))
        for name, named_by in names:
            likely = tuple((given | {"name": name, "named_by": named_by}).values())
            if (held := self._totals.get(likely)) is None:
                continue
            if all(held[at] + change[at] >= 0 for at in _COUNTED):
                for at in _COUNTED:
                    held[at] += change[at]
                return likely
        return None

    def _load(self, prefix: Key) -> None:
        if prefix in self._loaded:
            return
        self._loaded.add(prefix)
        table, width = tables.daily_groups, len(_GROUP_KEYS)
        same = [table.c[name] == part for name, part in zip(_GROUP_KEYS, prefix, strict=False)]
        for row in self._connection.execute(sa.select(table).where(*same)):
            self._totals[tuple(row[:width])] = list(row[width:])


def _update_rows(connection: sa.Connection, rows: list[dict[str, Any]]) -> None:
    table = tables.requests
    statement = sa.update(table).where(
        sa.text("rowid = :address" if _is_sqlite(connection) else "ctid = CAST(:address AS tid)"),
        table.c.request_id == sa.bindparam("old_id"),
        table.c.cost.is_not_distinct_from(sa.bindparam("old_cost")),
    )
    statement = statement.values({name: sa.bindparam(f"new_{name}") for name in _CHANGED})
    if connection.execute(statement, rows).rowcount != len(rows):
        raise LedgerError(
            "some of these calls were repriced or pruned meanwhile, so nothing was changed; "
            "run the command again"
        )


def _update_totals(
    connection: sa.Connection, table: sa.Table, totals: list[tuple[Key, list[int]]]
) -> None:
    keys, measures = TOTALS[table.name]
    sums = [name for name in measures if not name.startswith("max_")]
    rows = [dict(zip(keys + measures, (*key, *values), strict=True)) for key, values in totals]
    if table in (tables.daily_policies, tables.daily_cohorts):
        # An unpriced call was in no cohort, and was no policy's loss.
        insert = sqlite.insert(table) if _is_sqlite(connection) else postgresql.insert(table)
        added = {name: table.c[name] + insert.excluded[name] for name in sums}
        connection.execute(insert.on_conflict_do_update(index_elements=keys, set_=added), rows)
        return
    # Never an insert: a five-minute total that has expired stays away.
    update = sa.update(table).where(*(table.c[n] == sa.bindparam(f"by_{n}") for n in keys))
    given = [{f"by_{name}": value for name, value in row.items()} for row in rows]
    added = {name: table.c[name] + sa.bindparam(f"by_{name}") for name in sums}
    connection.execute(update.values(added), given)
    if table is tables.daily:
        # A statement of its own, which sees every call that was booked before the total was locked.
        calls = tables.requests
        highest = sa.select(sa.func.coalesce(sa.func.max(calls.c.cost), 0))
        highest = highest.where(*(calls.c[name] == table.c[name] for name in keys))
        connection.execute(update.values(max_cost=highest.scalar_subquery()), given)


def _is_sqlite(connection: sa.Connection) -> bool:
    return connection.dialect.name == "sqlite"
