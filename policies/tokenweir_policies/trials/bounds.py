"""Confidence bounds on a rate that stay valid however often they are looked at.

Imagine betting, on each sample, that disagreement is rarer than some rate. If it is not, then by
Ville's inequality the stake ever grows `odds` times with a chance of at most 1 in `odds`. The bet
is spread over several guesses at the true rate.
"""

import math

ODDS = 25
_GUESSES = (0.02, 0.1, 0.25, 0.45, 0.65, 0.8, 0.9, 0.96)
_BISECTIONS = 14


def is_rarer_than(rate: float, events: int, samples: int, odds: float = ODDS) -> bool:
    others = samples - events
    logs = [
        events * math.log(guess) + others * math.log((1 - guess * rate) / (1 - rate))
        for guess in _GUESSES
    ]
    top = max(logs)
    return top + math.log(sum(math.exp(each - top) for each in logs) / len(logs)) >= math.log(odds)


def interval(agreed: int, samples: int, odds: float = ODDS) -> tuple[float, float]:
    """The lowest and highest share of agreement that the samples leave open."""
    return 1 - _upper_bound(samples - agreed, samples, odds), _upper_bound(agreed, samples, odds)


def _upper_bound(events: int, samples: int, odds: float) -> float:
    low, high = events / max(1, samples), 1.0
    for _ in range(_BISECTIONS if low < 1 else 0):
        middle = (low + high) / 2
        low, high = (
            (low, middle) if is_rarer_than(middle, events, samples, odds) else (middle, high)
        )
    return high


def add_suspicion(suspicion: float, has_agreed: bool, allowed: float) -> float:
    """A running total that climbs once disagreement is well above `allowed` (Page's CUSUM)."""
    feared = min(3 * allowed, (1 + allowed) / 2)
    ratio = (1 - feared) / (1 - allowed) if has_agreed else feared / allowed
    return max(0, suspicion + math.log(ratio))
