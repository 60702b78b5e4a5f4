"""An upstream's reply, as it arrives."""

import time

import aiohttp

from tokenweir import headers
from tokenweir.dialects.replies import EVENT_STREAM
from tokenweir.errors import ApiError
from tokenweir.in_flight import Watch
from tokenweir.transports.openai import Translator

NETWORK_ERRORS = (aiohttp.ClientError, TimeoutError)
_MAX_UNTRANSLATED_BYTES = 64 * 2**20


class Reply:
    def __init__(self, upstream: str, response: aiohttp.ClientResponse, watch: Watch) -> None:
        self.upstream, self._response = upstream, response
        self.status = response.status
        self.headers = headers.passed_on(response.headers)
        self.is_stream = self.headers.get("content-type", "").lower().startswith(EVENT_STREAM)
        self._whole: bytes | None = None
        self.translator: Translator | None = None
        self._ahead, self._watch, watch.expire = b"", watch, self._expire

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
        watch = self._watch
        watch.waiting_since = watch.waiting_since or time.monotonic()
        try:
            chunk = await self._response.content.readany()
        except NETWORK_ERRORS as error:
            raise network_failure(self.upstream, error, has_begun=True) from error
        watch.waiting_since, watch.is_streaming = None, self.is_stream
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
        if self._whole is None:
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
            self._whole = self._ahead = b"".join(chunks)
        return self._whole

    def close(self) -> None:
        self._response.close()
        self._watch.end()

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
