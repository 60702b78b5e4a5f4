"""An upstream that speaks OpenAI's API, and what the other kinds build on."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from multidict import CIMultiDict

from tokenweir.config.upstream import UpstreamSettings
from tokenweir.route import Route


class Translator(Protocol):
    """Turns a vendor's reply into OpenAI's form, piece by piece."""

    def feed(self, chunk: bytes) -> bytes: ...

    def finish(self) -> bytes: ...

    @property
    def pending_bytes(self) -> int: ...


class Outgoing(NamedTuple):
    tail: str
    """What follows the base URL, already encoded."""
    headers: CIMultiDict[str]
    body: bytes
    translator: Callable[[int, bool], Translator] | None = None
    """Takes the reply's status, and whether it is a stream."""


class OpenAiTransport:
    def __init__(self, settings: UpstreamSettings) -> None:
        self._settings, self.base_url = settings, settings.base_url

    async def prepare(
        self, route: Route, model: str, headers: CIMultiDict[str], body: bytes
    ) -> Outgoing:
        return Outgoing(route.tail, self._keyed(headers), body)

    def _keyed(self, headers: CIMultiDict[str]) -> CIMultiDict[str]:
        if key := self._settings.api_key:
            return CIMultiDict(headers, Authorization=f"Bearer {key.get_secret_value()}")
        return headers

    def _with_key_in(
        self, name: str, headers: CIMultiDict[str], token_start: str
    ) -> CIMultiDict[str]:
        """Moves a key to the vendor's own header. An access token stays a bearer token."""
        headers = self._keyed(headers).copy()
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and not key.startswith(token_start):
            del headers["authorization"]
            headers.setdefault(name, key)
        return headers
