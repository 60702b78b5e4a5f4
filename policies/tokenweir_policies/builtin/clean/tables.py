"""Writes uniform JSON records as columns and rows, without loss.

    [{"id": 1, "at": {"x": 5}, "on": true}, {"id": 2, "at": {"x": 6}, "on": true}]
    {"re-encoded": "records", "columns": ["id", "at.x"], "rows": [[1, 5], [2, 6]],
     "in every row": {"on": true}}

An object whose values are records gets their keys as a first column, named `(key)`.
"""

from typing import Any

from tokenweir_policies.text.exact_json import CONTAINERS, write

COLUMNS, ROWS, SHARED, KEY_COLUMN = "columns", "rows", "in every row", "(key)"
LABEL = "re-encoded"

# A table must be this much shorter than its records to be worth the less familiar shape.
_MAX_SIZE_RATIO = 0.85


class AmbiguousError(ValueError):
    """The value already holds something that reads like one of our tables."""


def tabulate(value: Any, *, is_labelled: bool = True) -> Any:
    """The label tells a table of ours from one that the tool returned."""
    if isinstance(value, list):
        items = [tabulate(item, is_labelled=is_labelled) for item in value]
        return _table(items, items, is_labelled) or items
    if not isinstance(value, dict):
        return value
    if _is_table(value):
        raise AmbiguousError
    if CONTAINERS.isdisjoint(map(type, value.values())):
        return value
    members = {key: tabulate(member, is_labelled=is_labelled) for key, member in value.items()}
    return _table(members, list(members.values()), is_labelled, keys=list(members)) or members


def _is_table(value: dict[str, Any]) -> bool:
    return COLUMNS in value and ROWS in value and value.keys() <= {LABEL, COLUMNS, ROWS, SHARED}


def _table(
    plain: Any, records: list[Any], is_labelled: bool, keys: list[str] | None = None
) -> dict[str, Any] | None:
    if len(records) < 2 or not (columns := _columns(records)):
        return None
    shared = {name: cells[0] for name, cells in columns.items() if _all_same(cells)}
    if len(shared) == len(columns):
        shared = {}
    varying = {name: cells for name, cells in columns.items() if name not in shared}
    if keys is not None:
        varying = {KEY_COLUMN: keys, **varying}
    table: dict[str, Any] = {LABEL: "records"} if is_labelled else {}
    table |= {
        COLUMNS: list(varying),
        ROWS: [list(row) for row in zip(*varying.values(), strict=True)],
    }
    if shared:
        table[SHARED] = shared
    return table if len(write(table)) < _MAX_SIZE_RATIO * len(write(plain)) else None


def _columns(records: list[Any]) -> dict[str, list[Any]] | None:
    """The cells of each column, if all records have the same fields. Nested ones are spread."""
    first = records[0]
    if not all(isinstance(record, dict) and record.keys() == first.keys() for record in records):
        return None
    if _is_table(first) or any("." in name or name == KEY_COLUMN for name in first):
        return None
    columns = {}
    for name in first:
        cells = [record[name] for record in records]
        if nested := _columns(cells):
            columns.update({f"{name}.{inner}": values for inner, values in nested.items()})
        else:
            columns[name] = cells
    return columns


def _all_same(cells: list[Any]) -> bool:
    first = write(cells[0])
    return all(write(cell) == first for cell in cells)
