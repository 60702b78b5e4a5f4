"""The table of tasks on trial. Each replica adds its own events to it, one replica at a time."""

from collections.abc import Sequence

import msgspec
import sqlalchemy as sa

from tokenweir.ledger.tables import trials as table
from tokenweir_policies.trials.board import Event, Tasks, apply_events
from tokenweir_policies.trials.task import Task

_LOCK = 0x74777472
_decode = msgspec.json.Decoder(Task).decode


def read_tasks(connection: sa.Connection) -> Tasks:
    tasks: Tasks = {}
    for app, task_id, evidence in connection.execute(sa.select(table)):
        tasks.setdefault(app, {})[task_id] = _decode(evidence)
    return tasks


def add_events(connection: sa.Connection, events: Sequence[Event]) -> Tasks:
    """Returns every task, with the events in it."""
    if not events:
        return read_tasks(connection)
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK)))
    tasks = read_tasks(connection)
    before = {(app, task_id) for app, known in tasks.items() for task_id in known}
    apply_events(tasks, events)
    changed = {(event.app, event.task) for event in events}
    for app, task_id in sorted(before | changed):
        task = tasks[app].get(task_id)
        if task is None or (app, task_id) in changed:
            connection.execute(sa.delete(table).where(table.c.app == app, table.c.task == task_id))
        if task and (app, task_id) in changed:
            evidence = msgspec.json.encode(task).decode()
            connection.execute(sa.insert(table).values(app=app, task=task_id, evidence=evidence))
    return tasks
