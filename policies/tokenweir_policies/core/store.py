"""The state that requests and replicas share."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Count(NamedTuple):
    """A change to a counter, which never falls below 0."""

    key: bytes
    amount: int
    seconds: float
    """The counter's lifetime from its creation."""
    at_least: int = 0
    """The counter is first raised to this value, in case the store has lost it."""


class Store(Protocol):
    """Shared state. During an outage, the store answers from this process's own copy."""

    async def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """May serve a cached copy of an entry that was put without `seconds`."""

    async def get_latest(self, key: bytes) -> bytes | None:
        """Bypasses that cache, for an entry that can change."""

    def put(self, key: bytes, value: bytes, seconds: float | None = None) -> None:
        """Returns at once, and writes are applied in order.

        Without `seconds`, the entry lasts until nobody has used it for a while.
        """

    def touch(self, key: bytes, seconds: float) -> None:
        """Keeps a flag set for about `seconds`. Cheap enough to call on every request."""

    def delete(self, key: bytes) -> None: ...

    async def claim(self, key: bytes, seconds: float) -> bool:
        """True for exactly one caller, until `seconds` have passed or the key is deleted."""

    async def count(self, counts: Sequence[Count]) -> list[int]:
        """Changes counters in one step, and returns their new values."""

    def add(self, counts: Sequence[Count]) -> None:
        """Like `count`, without waiting for the result."""
