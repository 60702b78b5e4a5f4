"""How often each kind of prefix comes again within the cache's lifetime. It takes no bet to learn.

Odds are weighed by tokens, since money is. A prefix counts against its kind until it returns.
"""

import msgspec

from tokenweir_policies.core.records import encode

_WINDOW = 64
"""A kind's counts are halved when it has had this many prefixes, so that recent ones weigh most."""
# A vendor that caches by itself is taken to be right until this many prefixes have said otherwise.
_VENDORS_WEIGHT = 2
_PROVEN = 0.7
_OWN_WEIGHT = 3
"""The most prefixes of its kind that a prefix's own sightings can outweigh."""
NEW_END = "end"
"""Begins the name of each kind of prompt that is sent for the first time."""


class _Tally(msgspec.Struct, array_like=True):
    prefixes: int = 0
    offered: float = 0
    reused: float = 0
    unused_since: float = 0
    """When the odds last fell below what a write needs. 0 while they are above."""


class Odds(msgspec.Struct, array_like=True):
    kinds: dict[str, _Tally] = {}
    declined: float = 0
    """What the writes that were declined on early evidence may yet cost."""

    @staticmethod
    def read(stored: bytes | None) -> "Odds":
        return _decode(stored) if stored else Odds()

    def packed(self) -> bytes:
        return encode(self)

    def credit(self, kind: str, tokens: int) -> None:
        self._tally(kind).reused += tokens

    def offer(self, kind: str, tokens: int, needed: float, now: float) -> None:
        tally = self._tally(kind)
        tally.prefixes, tally.offered = tally.prefixes + 1, tally.offered + tokens
        if tally.prefixes >= _WINDOW:
            tally.prefixes, tally.offered = tally.prefixes // 2, tally.offered / 2
            tally.reused /= 2
        tally.unused_since = (tally.unused_since or now) if self.is_unused(kind, needed) else 0

    def chance(self, kind: str, tokens: int, *, sightings: int, patience: float) -> float:
        """`patience` is how many prefixes of a kind it takes to outweigh the first guess."""
        guess = sightings / (sightings + 1)
        if kind.startswith(NEW_END) and not sightings:
            ends = [tally for name, tally in self.kinds.items() if name.startswith(NEW_END)]
            guess = sum(each.reused for each in ends) / sum((e.offered for e in ends), tokens + 1.0)
        tally, weight = self._tally(kind), max(patience, min(sightings, _OWN_WEIGHT)) * tokens + 1
        return (tally.reused + guess * weight) / (tally.offered + weight)

    def is_proven(self, kind: str) -> bool:
        tally = self._tally(kind)
        return tally.prefixes > 0 and tally.reused > _PROVEN * tally.offered

    def is_unused(self, kind: str, needed: float) -> bool:
        tally = self._tally(kind)
        share = tally.reused / max(1, tally.offered)
        chance = (share * tally.prefixes + _VENDORS_WEIGHT) / (tally.prefixes + _VENDORS_WEIGHT)
        return chance < needed

    def unused_for(self, kind: str, now: float) -> float:
        since = self._tally(kind).unused_since
        return now - since if since else 0

    def _tally(self, kind: str) -> _Tally:
        return self.kinds.setdefault(kind, _Tally())


_decode = msgspec.msgpack.Decoder(Odds).decode
