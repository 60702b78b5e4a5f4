"""What a translation between two APIs provides."""

from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple, Protocol

from tokenweir.apis.usage import ReportedUsage
from tokenweir.vendors.profiles import Profile
from tokenweir_policies.core.store import Store


class Translator(Protocol):
    """Turns a vendor's reply into the client's API, piece by piece."""

    usage_report: ReportedUsage
    """The vendor's own, which has units that the client's API cannot express."""

    def feed(self, chunk: bytes) -> bytes: ...

    def finish(self) -> bytes: ...

    @property
    def pending_bytes(self) -> int: ...


OpenTranslator = Callable[[int, bool], Translator]
"""Takes the reply's status, and whether it is a stream."""


class Target(NamedTuple):
    """The model and the caller that a request is translated for."""

    profile: Profile
    droppable: Collection[str] = ()
    """The parameters to leave out where the model would refuse them."""
    store: Store | None = None
    scope: bytes = b""


Translation = Callable[[bytes, Target], Awaitable[tuple[bytes, OpenTranslator]]]
"""Takes a request's body, and returns the new one."""
