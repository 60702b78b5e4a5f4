"""Stops calling a model that keeps failing, and tries it again with one request at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tokenweir.http.errors import ApiError
from tokenweir.telemetry.health import Health

FAILURES_TO_OPEN, OPEN_SECONDS = 10, 10
_FORGET_SECONDS, _MAX_MODELS = 300, 1000


@dataclass(slots=True)
class _Streak:
    failures: int = 0
    last_tried: float = 0


class Breakers:
    def __init__(self, health: Health, clock: Callable[[], float]) -> None:
        self._health, self._clock = health, clock
        self._streaks: dict[tuple[str, str], _Streak] = {}

    def admit(self, upstream: str, model: str) -> None:
        streak = self._streaks.get((upstream, model))
        if streak and streak.failures >= FAILURES_TO_OPEN:
            if (wait := streak.last_tried + OPEN_SECONDS - self._clock()) > 0:
                message = f"The upstream `{upstream}` keeps failing, so it is not being called."
                raise ApiError(503, "upstream_unavailable", message, retry_after=math.ceil(wait))
            streak.last_tried = self._clock()

    def succeeded(self, upstream: str, model: str) -> None:
        if self._streaks.pop((upstream, model), None) is not None:
            others = (each for key, each in self._streaks.items() if key[0] == upstream)
            if all(each.failures < FAILURES_TO_OPEN for each in others):
                self._health.recover(f"upstream {upstream}")

    def failed(self, upstream: str, model: str) -> None:
        if (upstream, model) not in self._streaks and len(self._streaks) >= _MAX_MODELS:
            return
        streak = self._streaks.setdefault((upstream, model), _Streak())
        streak.failures, streak.last_tried = streak.failures + 1, self._clock()
        if streak.failures == FAILURES_TO_OPEN:
            problem = f'The upstream "{upstream}" keeps failing, so its circuit breaker is open.'
            self._health.fail(f"upstream {upstream}", problem)

    def sweep(self) -> None:
        """Closes the breakers of models that have not been tried recently."""
        for key, streak in list(self._streaks.items()):
            if self._clock() - streak.last_tried > _FORGET_SECONDS:
                self.succeeded(*key)
