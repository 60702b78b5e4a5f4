"""Raises an alert when a task goes back to the model that its app asks for."""

from collections.abc import Iterator

from tokenweir.alerts.model import Finding
from tokenweir_policies.trials.board import TaskBoard

_OPEN_SECONDS = 3600


def returned_tasks(board: TaskBoard, now: float) -> Iterator[Finding]:
    for tasks in board.tasks.values():
        for task in tasks.values():
            if task.state != "moved" and task.went_back and now - task.went_back < _OPEN_SECONDS:
                shape, subject = task.shape, f"{task.app}:{task.id}"
                summary = (
                    f'The task {task.id} of the app "{task.app}" has gone back to {shape.model}, '
                    f"because {task.went_back_because}."
                )
                yield Finding(
                    "task_returned", subject, "warning", summary, task.app, shape.scene, shape.model
                )
