"""Reads recorded traffic from JSON Lines."""

import gzip
import re
import zlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from io import BufferedReader
from typing import Any, NamedTuple

from msgspec import Raw

from tokenweir.apis.message_content import MESSAGE_OVERHEAD_TOKENS
from tokenweir.apis.raw_json import encode, read_field, split_body
from tokenweir.apis.registry import CHAT, MESSAGES, RESPONSES, Dialect, open_dialects
from tokenweir.apis.replies import UNREADABLE
from tokenweir.apis.usage import read_usage, read_usage_report
from tokenweir.http.errors import ApiError, bad_request
from tokenweir_policies.core.conversation import Choice, Conversation, starts_group, tokens_of

MAX_LINE_BYTES = 64 * 2**20
_LATEST_SECONDS = 2**33
_OF_THE_LOG = ("id", "time", "timestamp", "app", "scene", "caller", "expect")
_ONLY_IN_MESSAGES = ("system", "stop_sequences")
_MESSAGES_BLOCK = re.compile(rb'"input_schema"\s*:|"type"\s*:\s*"tool_(?:use|result)"')
Fields = Mapping[str, Raw]


class Recorded(NamedTuple):
    """One request."""

    request: Conversation
    reply: Choice | None = None
    output_tokens: int = 0
    time: float | None = None


class Line(NamedTuple):
    number: int
    api: Dialect
    turns: Iterator[Recorded]
    last: Conversation
    """The line's whole conversation."""
    app: str | None
    scene: str | None
    caller: str
    expected: dict[str, Any] | None


class LogReader:
    def __init__(self, model: str | None, skip: Callable[[int, str], None]) -> None:
        """`model` is for lines that name none, and `skip` is called for each bad line."""
        self._apis, self._model, self._skip = open_dialects(), model, skip

    async def lines(self, file: BufferedReader) -> AsyncIterator[Line]:
        source = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        number = 0
        while True:
            number += 1
            try:
                if not (text := source.readline(MAX_LINE_BYTES)):
                    return
                if len(text) == MAX_LINE_BYTES:
                    while text and not text.endswith(b"\n"):
                        text = source.readline(MAX_LINE_BYTES)
                    raise bad_request(f"It is longer than {MAX_LINE_BYTES >> 20} MB.")
                line = None if text.isspace() else await self.read(number, text)
            except ApiError as error:
                self._skip(number, str(error))
                continue
            except (OSError, EOFError, zlib.error) as error:
                self._skip(number, f"The file cannot be read from here on: {error}.")
                return
            if line:
                yield line

    async def read(self, number: int, text: bytes) -> Line:
        row = split_body(text).fields
        wrapped = _inner(row, "request") or _inner(row, "body")
        fields = dict(_inner(wrapped, "body") or wrapped or row)
        if "messages" not in fields and ("input" not in fields or "embeddings" in _path(row)):
            raise bad_request("It holds no request with `messages` or `input`.")
        if "model" not in fields:
            if self._model is None:
                raise bad_request("It names no model; give one with --model.")
            fields["model"] = Raw(encode(self._model))
        api = self._apis[_api_of(row, fields)]
        request = await api.requests.read({n: v for n, v in fields.items() if n not in _OF_THE_LOG})
        if not wrapped and "expect" not in row and ("model" not in row or "id" in row):
            # This line was never a request, so a field that we do not know is a note about it.
            usual = api.requests.usual_fields
            request.fields = {n: v for n, v in request.fields.items() if n in usual}
        turns = iter([_paired(api, request, row)]) if wrapped else turns_of(request)
        app, scene, caller = (read_field(row, name, str) for name in ("app", "scene", "caller"))
        return Line(
            number, api, turns, request, app, scene, caller or "", read_field(row, "expect", dict)
        )


def turns_of(whole: Conversation, *, or_itself: bool = True) -> Iterator[Recorded]:
    """The request before each reply of a conversation. One with no reply is a request itself."""
    messages = whole.messages
    starts = [
        at
        for at in range(whole.opening_end, len(messages))
        if messages[at].role == "assistant" and starts_group(messages, at)
    ]
    for at in starts:
        reply, asked = messages[at], whole.with_messages(messages[:at])
        yield Recorded(
            asked, Choice(reply.text, reply.calls), reply.tokens - MESSAGE_OVERHEAD_TOKENS
        )
    if or_itself and not starts:
        yield Recorded(whole)


def _api_of(row: Fields, fields: Fields) -> str:
    if "messages" not in fields:
        return RESPONSES
    if path := _path(row).partition("?")[0]:
        return MESSAGES if path.endswith(MESSAGES) else CHAT
    has_own_fields = not fields.keys().isdisjoint(_ONLY_IN_MESSAGES)
    is_its_reply = read_field(_inner(row, "response"), "type", str) == "message"
    has_own_blocks = any(_MESSAGES_BLOCK.search(fields.get(n, b"")) for n in ("tools", "messages"))
    return MESSAGES if has_own_fields or is_its_reply or has_own_blocks else CHAT


def _paired(api: Dialect, request: Conversation, row: Fields) -> Recorded:
    response = _inner(row, "response")
    response = _inner(response, "body") or response
    answer, reply = encode(response), None
    with suppress(*UNREADABLE):
        reply = api.replies.choices(answer)[0]
    usage = read_usage(read_usage_report(answer).reported)
    tokens = usage.output if usage else tokens_of(reply) if reply else 0
    time = _time(row, "time", "timestamp") or _time(response, "created", "created_at")
    return Recorded(request, reply, tokens, time)


def _inner(fields: Fields, name: str) -> Fields:
    """Many loggers write a body as a string."""
    if (text := read_field(fields, name, str)) is not None:
        return split_body(text.encode()).fields if text.lstrip().startswith("{") else {}
    return read_field(fields, name, dict[str, Raw]) or {}


def _path(row: Fields) -> str:
    return read_field(row, "url", str) or read_field(row, "endpoint", str) or ""


def _time(fields: Fields, *names: str) -> float | None:
    for name in names:
        seconds = read_field(fields, name, float) or 0
        if name in fields and not seconds:
            with suppress(ValueError, OverflowError):
                seconds = datetime.fromisoformat(read_field(fields, name, str) or "").timestamp()
        seconds /= 1000 if seconds > _LATEST_SECONDS else 1
        if 0 < seconds < _LATEST_SECONDS:
            return seconds
    return None
