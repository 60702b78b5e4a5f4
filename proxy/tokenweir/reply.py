"""An upstream's reply, as it arrives."""

from collections.abc import Callable

import aiohttp

from tokenweir import headers
from tokenweir.dialects.replies import EVENT_STREAM
from tokenweir.errors import ApiError
from tokenweir.transports.openai import Translator

NETWORK_ERRORS = (aiohttp.ClientError, TimeoutError)
_MAX_UNTRANSLATED_BYTES = 64 * 2**20


class Reply:
    def __init__(
        self,
        upstream: str,
        response: aiohttp.ClientResponse,
        idle_seconds: float,
        on_close: Callable[[], None],
    ) -> None:
        self.upstream, self._response = upstream, response
        self.status = response.status
        self.headers = headers.passed_on(response.headers)
        self.is_stream = self.headers.get("content-type", "").lower().startswith(EVENT_STREAM)
        self._whole: bytes | None = None
        self.translator: Translator | None = None
        self._ahead, self._on_close = b"", [on_close]
        self._idle_seconds = idle_seconds if self.is_stream else None

    async def read(self) -> bytes:
        """The next piece of the body. Empty at its end."""
        if self._ahead or self._whole is not None:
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
        try:
            chunk = await self._response.content.readany()
        except NETWORK_ERRORS as error:
            raise network_failure(self.upstream, error, has_begun=True) from error
        if self._idle_seconds and (link := self._response.connection):
            if (protocol := link.protocol) is not None:
                protocol.read_timeout = self._idle_seconds
                protocol.start_timeout()
            self._idle_seconds = None
        return chunk

    async def arrive(self, max_bytes: int) -> None:
        """Waits for the start of a stream, or for all of any other reply."""
        try:
            self._ahead = await (self.read() if self.is_stream else self.whole(max_bytes))
        except BaseException:
            self.close()
            raise

    async def whole(self, max_bytes: int) -> bytes:
        if self._whole is None:
            chunks, size = [], 0
            try:
                while chunk := await self.read():
                    chunks.append(chunk)
                    if (size := size + len(chunk)) > max_bytes:
                        raise self.too_large()
            finally:
                self.close()
            self._whole = self._ahead = b"".join(chunks)
        return self._whole

    def close(self) -> None:
        self._response.close()
        if self._on_close:
            self._on_close.pop()()

    def too_large(self) -> ApiError:
        message = f"The reply from the upstream `{self.upstream}` is larger than `max_body_mb`."
        return ApiError(502, "upstream_reply_too_large", message)


def network_failure(upstream: str, error: Exception, *, has_begun: bool = False) -> ApiError:
    """The error's own words would show clients the upstream's address."""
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
