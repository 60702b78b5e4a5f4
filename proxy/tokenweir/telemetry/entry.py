"""The entry that records each request and each of the proxy's own calls."""

import random
import re
from collections.abc import Callable, Sequence
from typing import Literal

import msgspec

from tokenweir_policies.core.costs import NANOS_PER_USD, Usage

Units = dict[str, int | str]
NamedBy = Literal["key", "caller"]


class Entry(msgspec.Struct, kw_only=True):
    """One call. It holds no prompt text and no key. Money is in billionths of a dollar."""

    time: float
    request_id: str
    kind: str = "request"
    """`request`, the policy that made the call, or `timed_out` for a try that was replaced."""
    endpoint: str = ""
    app: str = ""
    team: str | None = None
    scene: str | None = None
    end_user: str | None = None
    named_by: NamedBy = "caller"
    """Whether an issued key vouches for `end_user`."""
    allowance: str | None = None
    """The name whose allowance pays, if people have one. Several end users may share it."""
    session: str | None = None
    tags: dict[str, str] = {}
    """The caller's labels, such as a customer, to charge the cost back by."""
    trace_id: str | None = None
    cohort: int | None = None
    """Where a holdout is running, the conversation's cell. Cells below 0 bypass the savings."""
    upstream: str = ""
    vendor_request_id: str | None = None
    """The vendor's own id for the last call that was sent."""
    model: str = ""
    served_model: str = ""
    """The model that answered. Empty if none did."""
    status: int = 0
    outcome: str = "ok"
    seconds: float = 0
    attempts: int = 0
    usage: Usage = Usage()
    units: Units = {}
    """What else set the cost: counts such as `web_searches`, and terms such as `service_tier`."""
    is_estimated: bool = False
    cost: int | None = 0
    """None where the price or the usage is unknown: such a call is never booked as free."""
    baseline: int | None = 0
    policies: dict[str, str] = {}
    """The policies that acted, and why."""
    decisions: dict[str, str] = {}
    """Why the other policies did not act, or what those in shadow would have done."""
    flags: tuple[str, ...] = ()
    """What was found wrong with the reply."""
    tools: tuple[str, ...] = ()
    """The tools that the reply calls."""
    saved: dict[str, int] = {}
    shadow_saved: dict[str, int] = {}

    @property
    def is_vendor_error(self) -> bool:
        """The vendor's fault, and not the caller's."""
        return self.outcome.startswith("upstream_") and (
            self.status == 429 or self.status // 100 != 4
        )

    def add_charge(self, other: "Entry") -> None:
        """Adds another call's usage and cost. The sum is unknown if either is."""
        self.usage = Usage(*map(sum, zip(self.usage, other.usage, strict=True)))
        self.units = add_units(self.units, other.units)
        self.served_model = self.served_model or other.served_model
        self.is_estimated |= other.is_estimated
        if self.cost is None or other.cost is None:
            self.cost = self.baseline = None
        else:
            self.cost += other.cost

    @property
    def was_served(self) -> bool:
        """A vendor answered, so the model exists. The proxy's own answers have status 200 too."""
        return self.status == 200 and self.outcome in ("ok", "client_left")

    def take_charge(self) -> "Entry":
        """A copy that holds what has been charged so far. This entry is then free again."""
        charged = msgspec.structs.replace(self)
        self.served_model, self.usage, self.tools, self.is_estimated = "", Usage(), (), False
        self.cost = self.baseline = 0
        self.units = {}
        return charged


def add_units(units: Units, more: Units) -> Units:
    """Counts are summed. Of two terms, the one in `units` stays."""
    total = more | units
    for name in units.keys() & more.keys():
        if isinstance(count := units[name], int) and isinstance(other := more[name], int):
            total[name] = count + other
    return total


EntrySink = Callable[[Entry], None]


class Recorder:
    def __init__(self, sinks: Sequence[EntrySink], clock: Callable[[], float]) -> None:
        self._sinks, self._clock = sinks, clock

    def book(self, entry: Entry) -> None:
        entry.seconds = self._clock() - entry.time
        for sink in self._sinks:
            sink(entry)


def new_request_id(now: float) -> str:
    """An id starts with its time, so that the ledger finds a request without an index on ids."""
    return f"tw_{int(now):09x}{random.getrandbits(72):018x}"


def time_of(request_id: str) -> int | None:
    return int(request_id[3:12], 16) if re.fullmatch("tw_[0-9a-f]{27}", request_id) else None


def usd(nanos: int) -> str:
    return f"{nanos / NANOS_PER_USD:.9f}".rstrip("0").removesuffix(".") if nanos else "0"
