"""How long an app's conversations pause, and so how long it pays to keep their caches.

Every request may be the last of its conversation, and counts as that until the next one comes.
Everything is weighed by tokens, and learnt whether or not a cache was kept.
"""

import math
from typing import NamedTuple

import msgspec

from tokenweir_policies.core.costs import ModelInfo
from tokenweir_policies.core.records import encode

# Counts fade over a few thousand requests.
_KEPT = 0.9995
_MARGIN_SECONDS, _MARGIN_SHARE = 20, 0.1
_MAX_PINGS = 48
# Until an app has shown its habits, it is credited with this many pauses, the short ones likelier.
_ASSUMED_PAUSES = 2


class Terms(NamedTuple):
    """The vendor's terms for one token, and how long the app wants a cache kept."""

    lifetime: float
    max_seconds: float
    ping_price: float
    miss_price: float

    @classmethod
    def of(cls, model: ModelInfo, lifetime: float, max_seconds: float) -> "Terms":
        return cls(
            lifetime, max_seconds, model.read_price, model.price.cache_write - model.read_price
        )

    @property
    def interval(self) -> float:
        return self.lifetime - min(_MARGIN_SECONDS, self.lifetime * _MARGIN_SHARE)

    def pings_for(self, pause: float) -> int:
        """How many it takes to bridge the pause."""
        return max(0, math.ceil((pause - self.lifetime) / self.interval))

    @property
    def max_pings(self) -> int:
        return min(_MAX_PINGS, self.pings_for(self.max_seconds))


class Pauses(msgspec.Struct, array_like=True):
    sent: float = 0
    written: float = 0
    """The part of that which was new."""
    resumed: dict[int, float] = {}
    """By the number of pings that the pause would have taken."""

    @staticmethod
    def read(stored: bytes | None) -> "Pauses":
        return _decode(stored) if stored else Pauses()

    def packed(self) -> bytes:
        return encode(self)

    def add_request(self, tokens: int, new_tokens: int) -> None:
        self.sent, self.written = self.sent + tokens, self.written * _KEPT + new_tokens
        self.sent *= _KEPT
        self.resumed = {pings: each * _KEPT for pings, each in self.resumed.items()}

    def add_resumed(self, tokens: int, pings: int) -> None:
        pings = min(pings, _MAX_PINGS + 1)
        self.resumed[pings] = self.resumed.get(pings, 0) + tokens

    def gain_from_pings(self, terms: Terms, done: int = 0, assumed_tokens: float = 0) -> float:
        """The most that further pings would have gained, in pauses that had already had `done`."""
        last = terms.max_pings
        weights = [1 / number for number in range(1, last + 1)]
        assumed = _ASSUMED_PAUSES * assumed_tokens / (sum(weights) or 1)
        waiting = self.sent - sum(self.resumed.get(number, 0) for number in range(done + 1))
        gain = best = 0.0
        for number in range(done + 1, last + 1):
            resumed = self.resumed.get(number, 0)
            gain += (resumed + assumed / number) * terms.miss_price
            gain -= max(waiting, resumed, assumed_tokens) * terms.ping_price
            waiting, best = waiting - resumed, max(best, gain)
        return best

    def gain_from_lifetime(self, terms: Terms, seconds: float, premium: float) -> float:
        """What it would have gained to pay `premium` on each new token for that lifetime."""
        covered = range(1, terms.pings_for(seconds - terms.interval) + 1)
        resumed = sum(self.resumed.get(number, 0) for number in covered)
        return resumed * terms.miss_price - self.written * premium


_decode = msgspec.msgpack.Decoder(Pauses).decode
