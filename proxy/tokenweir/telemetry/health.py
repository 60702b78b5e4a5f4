"""This process's current problems. Any thread may report here."""

import logging

from tokenweir.telemetry.metrics import Metrics

log = logging.getLogger(__name__)


class Health:
    def __init__(self, metrics: Metrics) -> None:
        self.problems: dict[str, str] = {}
        """A description for each failing part. It holds no secret."""
        self._metrics = metrics
        for part in ("config", "disk", "ledger", "store"):
            metrics.set_failing(part, False)

    def fail(self, part: str, problem: str) -> None:
        if self.problems.get(part) != problem:
            log.error("%s", problem)
            self.problems[part] = problem
            self._metrics.set_failing(part, True)

    def recover(self, part: str) -> None:
        if self.problems.pop(part, None):
            log.info("%s has recovered", part)
            self._metrics.set_failing(part, False)
