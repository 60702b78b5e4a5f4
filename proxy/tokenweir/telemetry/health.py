"""This process's current problems. Any thread may report here."""

import logging
import time

from tokenweir.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

# Long enough for the Prometheus rule, which waits a minute.
INCIDENT_SECONDS = 120.0


class Health:
    def __init__(self, metrics: Metrics) -> None:
        self.problems: dict[str, str] = {}
        """A description for each failing part. It holds no secret."""
        self._metrics = metrics
        self._incidents: dict[str, float] = {}
        for part in ("config", "disk", "ledger", "store"):
            metrics.set_failing(part, False)

    def fail(self, part: str, problem: str) -> None:
        if self.problems.get(part) != problem:
            log.error("%s", problem)
            self.problems[part] = problem
            self._metrics.set_failing(part, True)

    def incident(self, part: str, problem: str) -> None:
        """For a failure that has no moment of recovery. It counts as a problem for a while."""
        self._incidents[part] = time.monotonic() + INCIDENT_SECONDS
        self.fail(part, problem)

    def crashed(self, job: str, error: BaseException) -> None:
        part = f"{job} job"
        # The error's message could quote a prompt or a key.
        problem = f"The background job `{job}` crashed ({type(error).__name__}); see the log."
        if self.problems.get(part) != problem:
            log.error("%s crashed", part, exc_info=error)
        self.incident(part, problem)

    def current_problems(self) -> dict[str, str]:
        """An incident ends only here, so that each is seen at least once."""
        problems, now = self.problems.copy(), time.monotonic()
        for part, ends_at in self._incidents.copy().items():
            if ends_at <= now:
                del self._incidents[part]
                self.recover(part)
        return problems

    def recover(self, part: str) -> None:
        if self.problems.pop(part, None):
            log.info("%s has recovered", part)
            self._metrics.set_failing(part, False)
