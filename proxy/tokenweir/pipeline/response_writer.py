"""Where a reply goes: to a client, or to a call that several clients share."""

from typing import Protocol

from aiohttp import web
from multidict import CIMultiDict

from tokenweir.http import headers
from tokenweir.telemetry.entry import Entry, usd


class ResponseWriter(Protocol):
    is_open: bool
    """A stream has begun."""

    def send(self, status: int, passed: CIMultiDict[str], body: bytes) -> None:
        """Sends a whole reply."""

    async def open(self, status: int, passed: CIMultiDict[str]) -> None:
        """Starts a streamed reply, which `write` continues."""

    async def write(self, data: bytes) -> None: ...


class ClientWriter:
    """Adds our own headers, from the entry's values when the reply starts."""

    response: web.StreamResponse

    def __init__(self, request: web.BaseRequest, entry: Entry, *, is_last: bool) -> None:
        """`is_last` tells the client not to use its connection again."""
        self._request, self._entry, self._is_last = request, entry, is_last
        self.is_open = False

    def send(self, status: int, passed: CIMultiDict[str], body: bytes) -> None:
        entry = self._entry
        self.response = web.Response(
            status=status, headers=self._with_own_headers(passed), body=body
        )
        if self._is_last:
            self.response.force_close()
        if status == 200 and entry.cost is not None and entry.baseline is not None:
            self.response.headers[headers.COST] = usd(entry.cost)
            self.response.headers[headers.SAVED] = usd(entry.baseline - entry.cost)

    async def open(self, status: int, passed: CIMultiDict[str]) -> None:
        self.response = web.StreamResponse(status=status, headers=self._with_own_headers(passed))
        # Tells an nginx in front of us not to buffer events.
        self.response.headers.setdefault("X-Accel-Buffering", "no")
        if self._is_last:
            self.response.force_close()
        self.is_open = True
        await self.response.prepare(self._request)

    async def write(self, data: bytes) -> None:
        await self.response.write(data)

    def break_off(self) -> None:
        """Once the status has gone out, a broken connection is the only way to report a failure."""
        if self._request.transport:
            self._request.transport.close()

    def _with_own_headers(self, passed: CIMultiDict[str]) -> CIMultiDict[str]:
        entry = self._entry
        passed[headers.REQUEST_ID] = entry.request_id
        passed[headers.POLICIES] = ",".join(entry.policies)
        if entry.flags:
            passed[headers.FLAGS] = ",".join(entry.flags)
        return passed
