"""The tasks that one process knows, and the events that it has yet to share with the others."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from tokenweir_policies.trials.task import Outcome, Task, Traffic

MAX_TASKS = 100
"""For each app."""
_IDLE_SECONDS = 30 * 86_400
_MAX_UNSHARED = 50_000

Tasks = dict[str, dict[str, Task]]
"""By app and id."""


class Event(NamedTuple):
    app: str
    task: str
    time: float
    what: Traffic | Outcome


def apply_events(tasks: Tasks, events: Iterable[Event]) -> None:
    for app, task_id, time, what in events:
        known = tasks.setdefault(app, {})
        if isinstance(what, Outcome):
            if task_id in known:
                known[task_id].add_outcome(what, time)
        elif task_id in known or _make_room(known, time):
            if task_id not in known:
                known[task_id] = Task(task_id, app, what.shape, what.rules, time)
            known[task_id].add_traffic(what, time)


def _make_room(known: dict[str, Task], now: float) -> bool:
    """The task that has cost least goes, unless it has moved and is still in use."""
    if len(known) >= MAX_TASKS:
        idle = [task for task in known.values() if now - task.seen > _IDLE_SECONDS]
        spare = idle or [task for task in known.values() if task.state != "moved"]
        if spare:
            del known[min(spare, key=lambda task: task.cost).id]
    return len(known) < MAX_TASKS


class TaskBoard:
    def __init__(self) -> None:
        self.tasks: Tasks = {}
        self.unshared: list[Event] = []
        self.samples_under_way = Counter[str]()

    def get(self, app: str, task_id: str) -> Task | None:
        return self.tasks.get(app, {}).get(task_id)

    def add(self, event: Event) -> None:
        apply_events(self.tasks, [event])
        # While the database is down, the evidence matters more than the counts of traffic.
        if len(self.unshared) < _MAX_UNSHARED * (1 + isinstance(event.what, Outcome)):
            self.unshared.append(event)

    def shared(self, count: int, tasks: Tasks) -> None:
        """`tasks` are everyone's, with the first `count` of the unshared events in them."""
        del self.unshared[:count]
        apply_events(tasks, self.unshared)
        self.tasks = tasks

    def rank(self, task: Task) -> int:
        """How many of its app's tasks on trial cost more."""
        others = self.tasks[task.app].values()
        return sum(each.state == "trying" and each.cost > task.cost for each in others)

    def spent_on(self, app: str, day: str) -> int:
        return sum(task.day_cost for task in self.tasks.get(app, {}).values() if task.day == day)
