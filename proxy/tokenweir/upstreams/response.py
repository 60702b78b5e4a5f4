"""An upstream's reply, as it arrives."""

import asyncio
import codecs
import time

import aiohttp

from tokenweir.apis.events import EVENT_STREAM, end_of_events
from tokenweir.apis.failures import HiddenError, error_in_reply, judge_opening
from tokenweir.apis.translate.translator import OpenTranslator, Translator
from tokenweir.http import headers
from tokenweir.http.errors import ApiError
from tokenweir.upstreams.timeouts import CallTimer

VENDOR_FAULTS = frozenset((408, 500, 502, 503, 504, 529))
NETWORK_ERRORS = (aiohttp.ClientError, TimeoutError)
_MAX_UNTRANSLATED_BYTES = 64 * 2**20
_MAX_ERROR_BYTES, _MAX_OPENING_BYTES = 2**16, 2**20
_OPENING_SECONDS = 3
_EVENT_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b":")


class UpstreamResponse:
    def __init__(self, upstream: str, response: aiohttp.ClientResponse, timer: CallTimer) -> None:
        self.upstream, self._response = upstream, response
        self.status = response.status
        self.headers = headers.passed_on(response.headers)
        self.is_stream = self.headers.get("content-type", "").lower().startswith(EVENT_STREAM)
        self.body: bytes | None = None
        """Set once `whole` has read it."""
        self.open_translator: OpenTranslator | None = None
        self.translator: Translator | None = None
        self._doubts_content_type = False
        self._failure: ApiError | None = None
        self._ahead, self._timer, timer.expire = b"", timer, self._expire

    async def read(self) -> bytes:
        """The next piece of the body. Empty at its end."""
        if self._ahead or self.body is not None:
            chunk, self._ahead = self._ahead, b""
            return chunk
        return await self._read_on()

    async def look_for_error(self) -> None:
        """Reads the start of a 200. If it holds only an error, this becomes an error reply.

        Nothing has gone to the client yet, so that error can be retried like any other.
        """
        self._doubts_content_type, error = True, None
        try:
            if not self.is_stream:
                error = await self._look_at_reply()
            if self.is_stream:
                async with asyncio.timeout(_OPENING_SECONDS):
                    error = await self._look_at_stream()
        except TimeoutError:
            pass  # a model that thinks can be silent for minutes, and the client needs its status
        except ApiError as failure:
            self._failure = failure  # the vendor has accepted the call, so whoever reads reports it
        if error:
            self.close()
            self.status, self.body, self._ahead, self.is_stream = *error, error.body, False
            self.headers["Content-Type"] = "application/json"

    async def _look_at_reply(self) -> HiddenError | None:
        while len(self._ahead) < _MAX_ERROR_BYTES and (chunk := await self._read_on()):
            self._ahead += chunk
            if self.is_stream:
                return None
            if self._response.content.at_eof() and self.translator is None:
                break
        return error_in_reply(self._ahead, is_whole=len(self._ahead) < _MAX_ERROR_BYTES)

    async def _look_at_stream(self) -> HiddenError | None:
        start = 0
        while len(self._ahead) < _MAX_OPENING_BYTES:
            end = end_of_events(self._ahead, start, start)
            if found := judge_opening(self._ahead[start:end]):
                return None if found is True else found
            start, chunk = end, await self._read_on()
            self._ahead += chunk
            if not self.is_stream:
                return await self._look_at_reply()
            if not chunk:
                rest = self._ahead[start:]
                last = error_in_reply(rest) or judge_opening(rest)
                return last if isinstance(last, HiddenError) else None
        return None

    async def _read_on(self) -> bytes:
        if self._failure:
            raise self._failure
        while chunk := await self._receive():
            if self.open_translator is None:
                return chunk
            self.translator = self.translator or self.open_translator(self.status, self.is_stream)
            if translated := self.translator.feed(chunk):
                return translated
            if self.translator.pending_bytes > _MAX_UNTRANSLATED_BYTES:
                raise self.too_large()
        return self.translator.finish() if self.translator else b""

    def _correct_content_type(self, first: bytes) -> None:
        """Some servers label a stream as JSON or as plain text, or a whole reply as a stream."""
        start, self._doubts_content_type = first.removeprefix(codecs.BOM_UTF8).lstrip()[:6], False
        is_stream = start[:1] != b"{" and (
            self.is_stream or any(start[: len(n)] == n[: len(start)] for n in _EVENT_FIELDS)
        )
        if is_stream != self.is_stream:
            self.is_stream = is_stream
            self.headers["Content-Type"] = EVENT_STREAM if is_stream else "application/json"

    async def _receive(self) -> bytes:
        timer = self._timer
        timer.waiting_since = timer.waiting_since or time.monotonic()
        try:
            chunk = await self._response.content.readany()
        except NETWORK_ERRORS as error:
            raise network_failure(self.upstream, error, has_begun=True) from error
        if self._doubts_content_type and chunk.strip():
            self._correct_content_type(chunk)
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
                    if content.at_eof() and self.translator is None and not self._failure:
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
