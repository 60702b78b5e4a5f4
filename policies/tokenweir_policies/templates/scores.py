"""Keeps the score of a policy's bets on one template, from the vendor's own bills.

A cache write or a summary is paid for at once, so a bet counts as lost until it has paid. A policy
that is behind may lose only a small share of what the app goes on spending. That stops it, and
also lets it try again now and then.
"""

import math

import msgspec

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.decision import Bill
from tokenweir_policies.core.records import encode
from tokenweir_policies.templates.identity import LEARNING_SECONDS, learning_keys

_ALLOWANCE = 0.004
# Old winnings fade over a few hundred requests, so that they cannot hide new losses for long.
_KEPT = 0.997
_STOPPED_AFTER_REQUESTS = 20


class Score(msgspec.Struct, frozen=True, array_like=True):
    gain: float = 0
    spend: float = 0
    requests_behind: int = 0
    requests_since_loss: float = math.inf
    losses_in_a_row: int = 0
    """With no gain between them."""

    def allows_a_bet(self, winnings_due: float = 0) -> bool:
        return self.gain + winnings_due + _ALLOWANCE * self.spend >= 0

    @property
    def is_stopped(self) -> bool:
        """It has been behind for longer than a bet takes to pay."""
        return self.requests_behind >= _STOPPED_AFTER_REQUESTS


_decode = msgspec.msgpack.Decoder(Score).decode


def score_keys(context: PolicyContext, policy: str) -> list[bytes]:
    return learning_keys(context, b"score " + policy.encode())


async def read_score(context: PolicyContext, policy: str) -> Score:
    return _first(await context.read_once(score_keys(context, policy)))


async def add_to_score(context: PolicyContext, policy: str, bill: Bill) -> Score:
    keys = score_keys(context, policy)
    old = _first(await context.store.get_many(keys))
    behind = 0 if old.allows_a_bet(bill.gain) else old.requests_behind + 1
    since_loss = 0 if bill.gain < 0 else old.requests_since_loss + 1
    losses = 0 if bill.gain > 0 else old.losses_in_a_row + (bill.gain < 0)
    new = Score(
        old.gain * _KEPT + bill.gain, old.spend * _KEPT + bill.cost, behind, since_loss, losses
    )
    context.store.put(keys[0], encode(new), LEARNING_SECONDS)
    if new.is_stopped and not context.is_dry_run:
        context.stopped_policies += (policy,)
    return new


def _first(stored: list[bytes | None]) -> Score:
    found = stored[0] or stored[1]
    return _decode(found) if found else Score()
