"""An upstream's reply, as it arrives."""

import time

import aiohttp

from tokenweir.apis.events import EVENT_STREAM
from tokenweir.apis.translate.translator import Translator
from tokenweir.http import headers
from tokenweir.http.errors import ApiError
from tokenweir.upstreams.timeouts import CallTimer

VENDOR_FAULTS = frozenset((408, 500, 502, 503, 504, 529))
NETWORK_ERRORS = (aiohttp.ClientError, TimeoutError)
_MAX_UNTRANSLATED_BYTES = 64 * 2**20


class UpstreamResponse:
    def __init__(self, upstream: str, response: aiohttp.ClientResponse, timer: CallTimer) -> None:
        self.upstream, self._response = upstream, response
        self.status = response.status
        self.headers = headers.passed_on(response.headers)
        self.is_stream = self.headers.get("content-type", "").lower().startswith(EVENT_STREAM)
        self.body: bytes | None = None
        """Set once `whole` has read it."""
        self.translator: Translator | None = None
        self._ahead, self._timer, timer.expire = b"", timer, self._expire

    async def read(self) -> bytes:
        """The next piece of the body. Empty at its end."""
        if self._ahead or self.body is not None:
            chunk, self._ahead = self._ahead, b""
            return chunk
        if (translator := self.translator) is None:
            return await self._receive()
        while chunk := await self._receive():
            if translated := translator.feed(chunk):
                return translated
            if translator.pending_bytes > _MAX_UNTRANSLATED_BYTES:
                raise self.too_large()
        return translator.finish()

    async def _receive(self) -> bytes:
        timer = self._timer
        timer.waiting_since = timer.waiting_since or time.monotonic()
        try:
            chunk = await self._response.content.readany()
        except NETWORK_ERRORS as error:
            raise network_failure(self.upstream, error, has_begun=True) from error
        timer.waiting_since, timer.is_streaming = None, self.is_stream
        return chunk

    def _expire(self) -> None:
        self._response.content.set_exception(TimeoutError())

    async def arrive(self, max_bytes: int) -> None:
        """Waits for the start of a stream, or for all of any other reply."""
        try:
            self._ahead = await (self.read() if self.is_stream else self.whole(max_bytes))
        except BaseException:
            self.close()
            raise

    async def whole(self, max_bytes: int) -> bytes:
        if self.body is None:
            chunks, size, content = [], 0, self._response.content
            try:
                while chunk := await self.read():
                    chunks.append(chunk)
                    if (size := size + len(chunk)) > max_bytes:
                        raise self.too_large()
                    if content.at_eof() and self.translator is None:
                        break
            finally:
                self.close()
            self.body = self._ahead = b"".join(chunks)
        return self.body

    def close(self) -> None:
        self._response.close()
        self._timer.end()

    def too_large(self) -> ApiError:
        message = f"The reply from the upstream `{self.upstream}` is larger than `max_body_mb`."
        return ApiError(502, "upstream_reply_too_large", message)


def network_failure(upstream: str, error: Exception, *, has_begun: bool = False) -> ApiError:
    """The original error's message would show clients the upstream's address."""
    if isinstance(error, TimeoutError) and not isinstance(error, aiohttp.ConnectionTimeoutError):
        return ApiError(
            504, "upstream_timeout", f"The upstream `{upstream}` did not answer in time."
        )
    if has_begun:
        return broke_off(upstream)
    message = f"The call to the upstream `{upstream}` failed ({type(error).__name__})."
    return ApiError(502, "upstream_failed", message)


def broke_off(upstream: str) -> ApiError:
    return ApiError(502, "upstream_broke_off", f"The upstream `{upstream}` broke off its reply.")
