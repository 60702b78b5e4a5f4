"""What is wrong with this process just now. Any thread may report here."""

import logging

from tokenweir.metrics import Metrics

log = logging.getLogger(__name__)


class Health:
    def __init__(self, metrics: Metrics) -> None:
        self.troubles: dict[str, str] = {}
        """By part, in words that hold no secret."""
        self._metrics = metrics
        for part in ("config", "disk", "ledger", "store"):
            metrics.set_failing(part, False)

    def fail(self, part: str, trouble: str) -> None:
        if self.troubles.get(part) != trouble:
            log.error("%s", trouble)
            self.troubles[part] = trouble
            self._metrics.set_failing(part, True)

    def recover(self, part: str) -> None:
        if self.troubles.pop(part, None):
            log.info("%s has recovered", part)
            self._metrics.set_failing(part, False)
