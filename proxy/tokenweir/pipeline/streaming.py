"""Writes a streamed reply to the client, from one vendor call or from several."""

import asyncio
import time
from contextlib import aclosing

from tokenweir.apis.events import EventStream
from tokenweir.apis.splicer import StreamSplicer
from tokenweir.http.errors import ApiError
from tokenweir.pipeline.attempt import Attempt
from tokenweir.pipeline.prompt import Prompt
from tokenweir.pipeline.response_writer import ResponseWriter
from tokenweir.pipeline.review import Reviewer
from tokenweir.pipeline.tool_rounds import ToolRounds

_KEEP_ALIVE, _KEEP_ALIVE_SECONDS = b": waiting\n\n", 5


class ClientStream:
    _stream: EventStream
    _attempt: Attempt

    def __init__(
        self, prompt: Prompt, writer: ResponseWriter, reviewer: Reviewer, rounds: ToolRounds
    ) -> None:
        self._prompt, self._writer, self._reviewer, self._rounds = prompt, writer, reviewer, rounds
        self._replies, self._entry = prompt.dialect.replies, prompt.request.entry
        self.is_buffered = any(each.buffers for each in prompt.context.decisions.values())
        """Nothing goes out until `send_buffered`."""
        self._is_kept = self.is_buffered or reviewer.is_needed
        self._kept = bytearray()
        self._splicer: StreamSplicer | None = None

    async def pass_on(self, attempt: Attempt) -> bool:
        """False if the model called the proxy's own tool, so that another call must follow."""
        prompt, self._attempt = self._prompt, attempt
        self._stream = self._replies.stream_reader(
            prompt.original, hide_usage=bool(prompt.usage_request)
        )
        if tool := self._rounds.tool:
            self._splicer = self._splicer or self._replies.splicer(tool)
            return await self._splice(self._splicer)
        try:
            await self._copy()
        except (asyncio.CancelledError, ConnectionError):
            if self.is_buffered or not self._stream.is_done:
                raise  # SDKs hang up as soon as they have read the end, which is no failure
        return True

    async def fail(self, error: ApiError) -> None:
        """Ends a stream that has begun."""
        self._entry.status, self._entry.outcome = 200, error.code
        await self._writer.write(self._stream.error_event(error))

    async def send_buffered(self) -> None:
        events = bytes(self._kept)
        if self._entry.outcome == "ok" and (
            edited := await self._reviewer.review_events(events, True)
        ):
            events = self._replies.to_events(self._prompt.original, edited)
        self._writer.send(200, self._attempt.response.headers, events)

    async def _copy(self) -> None:
        attempt, stream, writer = self._attempt, self._stream, self._writer
        if not self.is_buffered:
            await writer.open(200, attempt.response.headers)
        async with aclosing(
            attempt.read_events(stream, self._kept if self._is_kept else None)
        ) as arriving:
            async for events in arriving:
                if self._is_kept and (stream.is_done or attempt.has_stream_ended):
                    await self._review()
                if events and not self.is_buffered:
                    await writer.write(events)

    async def _splice(self, splicer: StreamSplicer) -> bool:
        attempt, stream, rounds, received = self._attempt, self._stream, self._rounds, bytearray()
        written_at = time.monotonic()
        if self._prompt.request.caller.app.settings.deadline:
            await self._write(_KEEP_ALIVE)  # the deadline is for the start of the stream
        async with aclosing(attempt.read_events(stream, received)) as arriving:
            async for events in arriving:
                if passed := splicer.feed(events):
                    self._kept += passed
                elif time.monotonic() - written_at > _KEEP_ALIVE_SECONDS:
                    passed = _KEEP_ALIVE
                if passed:
                    await self._write(passed)
                    written_at = time.monotonic()
                if stream.is_done:
                    break
        has_failed = stream.has_failed or self._entry.outcome != "ok"
        if stream.has_failed:
            self._entry.outcome = "upstream_error"
        calls = (
            []
            if has_failed
            else rounds.calls_in(
                lambda: self._replies.from_events(bytes(received)),
                is_text_sent=splicer.has_sent_text,
            )
        )
        if calls:
            await rounds.serve(attempt, calls, splicer.text_sent)
            last = splicer.next_call(rounds.reported_usage)
        else:
            last = splicer.release(has_failed=has_failed)
        self._kept += last
        if not calls:
            if splicer.renamed and (ids := self._prompt.dialect.local_ids):
                request = self._prompt.request
                ids.remember_alias(*splicer.renamed, request.services.store, request.caller.scope)
            await self._review()
        if last:
            await self._write(last)
        return not calls

    async def _review(self) -> None:
        """Before the end goes out, so that a failure is known when the client retries."""
        if self._is_kept and not self.is_buffered and self._entry.outcome == "ok":
            self._is_kept = False
            await self._reviewer.review_events(bytes(self._kept), False)

    async def _write(self, events: bytes) -> None:
        """The status waits for the first event, so that a later call's failure can set it."""
        if self.is_buffered:
            return
        if not self._writer.is_open:
            await self._writer.open(200, self._attempt.response.headers)
        await self._writer.write(events)
