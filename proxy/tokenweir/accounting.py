"""The one step that every request, and every call of our own, ends in."""

import os
import time
from collections.abc import Callable, Sequence

import msgspec

from tokenweir_policies.costs import NANOS_PER_USD, Usage


class Entry(msgspec.Struct, kw_only=True):
    """One call. It holds no prompt text and no key. Money is in billionths of a dollar."""

    time: float = msgspec.field(default_factory=time.time)
    request_id: str = msgspec.field(default_factory=lambda: "tw_" + os.urandom(12).hex())
    kind: str = "request"
    """`request`, or the name of the policy that made the call."""
    endpoint: str = ""
    app: str = ""
    team: str | None = None
    scene: str | None = None
    session: str | None = None
    upstream: str = ""
    model: str = ""
    served_model: str = ""
    """The model that answered. Empty if none did."""
    status: int = 0
    outcome: str = "ok"
    seconds: float = 0
    attempts: int = 0
    usage: Usage = Usage()
    is_estimated: bool = False
    cost: int | None = 0
    """None where the price or the usage is unknown: such a call is never booked as free."""
    baseline: int | None = 0
    policies: dict[str, str] = {}
    """Those that acted, and why."""
    flags: tuple[str, ...] = ()
    """What was found wrong with the reply."""
    tools: tuple[str, ...] = ()
    """The tools that the reply calls."""
    saved: dict[str, int] = {}
    shadow_saved: dict[str, int] = {}


Sink = Callable[[Entry], None]


class Accountant:
    def __init__(self, sinks: Sequence[Sink]) -> None:
        self._sinks = sinks

    def book(self, entry: Entry) -> None:
        entry.seconds = time.time() - entry.time
        for sink in self._sinks:
            sink(entry)


def usd(nanos: int) -> str:
    return f"{nanos / NANOS_PER_USD:.9f}".rstrip("0").removesuffix(".")
