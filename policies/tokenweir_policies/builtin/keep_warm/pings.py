"""Decides, one ping at a time, whether a paused conversation's cache is still worth renewing."""

import math
from dataclasses import dataclass, field

import msgspec

from tokenweir_policies.builtin.keep_warm.pauses import Pauses, Terms
from tokenweir_policies.core.conversation import Conversation
from tokenweir_policies.core.costs import ModelInfo, Usage
from tokenweir_policies.core.store import Store

_SECONDS_AFTER_A_MISS = 3600


class LastRequest(msgspec.Struct, frozen=True, array_like=True):
    """The latest one of a conversation that the vendor answered."""

    time: float = 0
    tokens: int = 0
    setup_hash: bytes = b""
    lifetime: str = ""
    """The longer one that its markers were given, if any."""

    @staticmethod
    def read(stored: bytes | None) -> "LastRequest":
        return _decode_last(stored) if stored else LastRequest()


_decode_last = msgspec.msgpack.Decoder(LastRequest).decode


@dataclass(slots=True)
class CachePings:
    key: bytes
    """Holds the conversation's `LastRequest`."""
    kept_key: bytes
    store: Store
    model: ModelInfo
    terms: Terms
    started: float
    pauses_key: bytes
    setup_key: bytes
    """Holds the time of the latest request with the same tools and instructions."""
    shared_share: float
    """The part of the prompt that those take."""
    cap: int
    due: float = math.inf
    usage: Usage = field(default_factory=Usage)
    count: int = 0
    spent: int = 0

    def begin(self, usage: Usage) -> None:
        """`usage` is that of the request itself."""
        is_reported = self.model.cache.mode == "markers"
        cached = usage.cached + usage.written if is_reported else usage.input
        self.usage = Usage(usage.input, cached, output=self.cap)
        if cached:
            self.due = self.started + self.terms.interval

    def prompt_for(self, sent: Conversation) -> Conversation:
        return sent.with_options(max_tokens=self.cap, is_stream=False, is_stored=False)

    def expected_usage(self) -> Usage:
        return self.usage

    async def should_ping(self, now: float) -> bool:
        if now > self.due + self.terms.lifetime - self.terms.interval:
            return False  # the cache has gone
        keys = self.key, self.setup_key, self.pauses_key, self._missed_key
        last, setup_used, pauses, has_missed = await self.store.get_many(keys)
        if has_missed or LastRequest.read(last).time > self.started:
            return False
        # While other conversations keep the instructions cached, a miss would cost only the rest.
        is_shared = float(setup_used or 0) > max(self.started, now - self.terms.lifetime)
        at_stake = self.usage.cached - is_shared * self.shared_share * self.usage.input
        cost = self.model.bill(self.usage)
        if self.spent + cost > at_stake * self.terms.miss_price:
            return False
        terms = self.terms._replace(
            ping_price=cost / self.usage.cached,
            miss_price=self.terms.miss_price * at_stake / self.usage.cached,
        )
        return Pauses.read(pauses).gain_from_pings(terms, self.count, self.usage.input) > 0

    def record(self, started: float, usage: Usage, cost: int) -> None:
        self.count, self.spent = self.count + 1, self.spent + cost
        if usage.cached < self.usage.cached / 2:
            # The vendor keeps less than it says, or a ping is not the same prompt to it.
            self.store.put(self._missed_key, b"1", _SECONDS_AFTER_A_MISS)
            self.due = math.inf
            return
        self.store.put(self.kept_key, b"1", self.terms.lifetime)
        self.due = started + self.terms.interval

    @property
    def _missed_key(self) -> bytes:
        return self.pauses_key + b"missed"
