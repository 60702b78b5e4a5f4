"""The rewrites that a vendor has refused recently, by app and model."""

import logging
from collections.abc import Callable

from tokenweir_policies.core.memo import Memo

log = logging.getLogger(__name__)

BACKOFF_SECONDS = 600


class Backoffs:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._until = Memo[tuple[str, str], dict[str, float]](
            2**20, lambda key, _: 500 + len(key[1])
        )

    def start(self, app: str, model: str, rewrite: str, seconds: float) -> None:
        log.warning(
            "%s refused our %s for %s; pausing that for %d minutes",
            model,
            rewrite,
            app,
            seconds / 60,
        )
        others = self._until.get((app, model)) or {}
        self._until.put((app, model), others | {rewrite: self._clock() + seconds})

    def paused(self, app: str, model: str) -> frozenset[str]:
        if (until := self._until.get((app, model))) is None:
            return frozenset()
        return frozenset(rewrite for rewrite, end in until.items() if end > self._clock())
