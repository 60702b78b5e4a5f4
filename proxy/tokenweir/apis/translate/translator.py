"""What a translation between two APIs provides."""

from collections.abc import Awaitable, Callable, Collection
from typing import Protocol

from tokenweir.apis.usage import ReportedUsage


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

Translation = Callable[[bytes, Collection[str]], Awaitable[tuple[bytes, OpenTranslator]]]
"""Takes a request's body and the parameters that may be dropped, and returns the new body."""
