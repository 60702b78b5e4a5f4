"""What the request dialects share: reading each part once, and editing only what is named."""

import dataclasses
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import takewhile
from operator import attrgetter
from typing import Any, ClassVar, cast

from msgspec import Raw

from tokenweir.apis.cache_markers import (
    CACHE_FIELDS,
    HAS_MARKER,
    MARKER,
    lifetime_in,
    with_lifetime,
    with_marks,
)
from tokenweir.apis.raw_json import JSON_ERRORS, encode, read_field, split_array, split_object
from tokenweir.apis.request_fields import read_tool, set_field
from tokenweir.apis.values import mapping, parse, parse_any_number
from tokenweir.http.errors import bad_request
from tokenweir.vendors.profiles import Profile
from tokenweir_policies.core.conversation import (
    Conversation,
    Marks,
    Message,
    Options,
    Preamble,
    Role,
    Tool,
)
from tokenweir_policies.core.memo import Memo, offload, offload_scan
from tokenweir_policies.core.tokens import count_tokens

MAX_MESSAGES = 50_000
MAX_MODEL_CHARS = 256

_TOOL_LISTS = ("tools", "functions")
USUAL_FIELDS = frozenset(
    "model messages input instructions tools tool_choice parallel_tool_calls response_format text "
    "temperature top_p top_k min_p seed frequency_penalty presence_penalty repetition_penalty n "
    "max_tokens max_completion_tokens max_output_tokens stop logprobs top_logprobs modalities "
    "reasoning reasoning_effort verbosity thinking enable_thinking thinking_budget include "
    "stream stream_options user safety_identifier metadata client_metadata store service_tier "
    "truncation provider usage inference_geo cache_control prompt_cache_key prompt_cache_options "
    "prompt_cache_retention".split()
)
_EMPTY_VALUES = (b"null", b"false", b"[]", b"{}")
_NEED_TOOLS = ("tool_choice", "parallel_tool_calls", "function_call")


class RequestDialect(ABC):
    """Reads each distinct message once, however many requests resend it."""

    messages_field: ClassVar[str]
    instructions_field: ClassVar[str | None] = None
    preamble_fields: ClassVar[tuple[str, ...]]
    effort_path: ClassVar[str] = "reasoning.effort"
    takes_effort_beside_tools: ClassVar[bool] = False
    usual_fields: ClassVar[frozenset[str]] = USUAL_FIELDS
    option_fields: ClassVar[frozenset[str]]
    default_options: ClassVar[Options] = Options()

    def __init__(self, memory_bytes: int = 128 * 2**20) -> None:
        # A message also holds its text, and whatever the policies derive from it.
        self._messages = Memo[bytes, Message](memory_bytes, lambda raw, _: 4 * len(raw) + 800)
        self._preambles = Memo[bytes, Preamble](
            memory_bytes // 4, lambda raw, _: 4 * len(raw) + 500
        )
        self._options = Memo[bytes, Options](memory_bytes // 16, lambda raw, _: 2 * len(raw) + 400)

    @abstractmethod
    def _read_message(self, raw: bytes) -> Message: ...

    @abstractmethod
    def _read_options(self, values: dict[str, Any]) -> Options: ...

    @abstractmethod
    def _write_options(
        self, fields: dict[str, Any], prompt: Conversation, profile: Profile
    ) -> None:
        """Serializes the options that policies have set."""

    @abstractmethod
    def question(self, instructions: str, text: str, cap: int, profile: Profile) -> dict[str, Any]:
        """The request fields for one of the proxy's own calls."""

    @abstractmethod
    def _function_tool(self, function: Mapping[str, Any]) -> dict[str, Any]:
        """An entry of `tools`, from a function's name, description and parameters."""

    def can_read(self, fields: Mapping[str, Raw]) -> bool:
        """False for a valid request that shows no conversation."""
        return True

    def _split_messages(self, fields: Mapping[str, Raw]) -> list[bytes]:
        return list(map(bytes, split_array(fields[self.messages_field])))

    def _join_messages(self, messages: Sequence[Message]) -> list[bytes]:
        return [message.raw for message in messages]

    def _text_field(self, fields: Mapping[str, Raw]) -> str:
        return "content"

    def _text_part(self, message: Message, text: Raw) -> dict[str, Raw]:
        return {"type": Raw(b'"text"'), "text": text}

    async def read(self, fields: Mapping[str, Raw]) -> Conversation:
        model, name = read_field(fields, "model", str), self.messages_field
        if not model or len(model) > MAX_MODEL_CHARS:
            raise bad_request("`model` must be the name of a model.", "model")
        raws, messages = await offload_scan(
            len(fields.get(name, b"")), lambda: self._look_up(fields)
        )
        if not all(messages):
            unseen = [at for at, message in enumerate(messages) if message is None]
            size = sum(len(raws[at]) + 100 for at in unseen)
            await offload(size, lambda: self._fill(messages, raws, unseen, fields))
        key = self._preamble_key(fields)
        preamble = self._preambles.get(key) or await offload(
            len(key), lambda: self._preamble(fields)
        )
        return Conversation(
            self, model, fields, preamble, cast("list[Message]", messages), self._options_of(fields)
        )

    def _look_up(self, fields: Mapping[str, Raw]) -> tuple[list[bytes], list[Message | None]]:
        try:
            raws = self._split_messages(fields)
        except (*JSON_ERRORS, KeyError):
            raws = []
        if not 0 < len(raws) <= MAX_MESSAGES:
            name = self.messages_field
            raise bad_request(f"`{name}` must be an array of 1 to {MAX_MESSAGES:,} messages.", name)
        return raws, self._messages.get_many(raws)

    def write(self, prompt: Conversation, profile: Profile) -> dict[str, Any]:
        messages = Raw(b"[%b]" % b",".join(self._join_messages(prompt.sent_messages)))
        fields: dict[str, Any] = {**prompt.fields, self.messages_field: messages}
        if adjusted := prompt.adjusted:
            if "model" in adjusted:
                fields["model"] = prompt.model
            if "temperature" in adjusted:
                fields["temperature"] = prompt.options.temperature
            if prompt.options.skips_cache:
                fields["prompt_cache_options"] = {"mode": "explicit"}
            if "service_tier" in adjusted:
                set_field(fields, "service_tier", prompt.options.service_tier)
            if "is_stream" in adjusted:
                for name in ("stream", "stream_options"):
                    fields.pop(name, None)
            self._write_options(fields, prompt, profile)
            if "model" in adjusted:
                is_thinking = prompt.options.thinks_on(profile.traits)
                for name in profile.traits.refused_among(fields, is_thinking=is_thinking):
                    del fields[name]
        return fields

    def compose(self, role: Role, text: str, *, with_reasoning: bool = False) -> Message:
        # A vendor that returns its reasoning can insist on the field in every assistant message.
        reasoning = {"reasoning_content": ""} if with_reasoning else {}
        return self._message(encode({"role": role, "content": text, **reasoning}))

    def compose_closing(self, role: Role, text: str) -> Message:
        return self._read_message(encode({"role": role, "content": text}))

    def edit_text(self, message: Message, edit: Callable[[str], str]) -> Message:
        fields = split_object(message.raw)
        if (text := read_field(fields, self._text_field(fields), str)) is not None:
            edited = edit(text)
            return message if edited == text else self._with_content(fields, edited)
        parts, is_changed = self._parts(fields), False
        for part in parts:
            text = read_field(part, "text", str)
            if text is not None and (edited := edit(text)) != text:
                part["text"], is_changed = Raw(encode(edited)), True
        return self._with_content(fields, parts) if is_changed else message

    def replace_text(self, message: Message, text: str) -> Message:
        fields = split_object(message.raw)
        parts = self._parts(fields)
        if not (texts := [part for part in parts if "text" in part]):
            first = self._text_part(message, Raw(encode(text)))
            return self._with_content(fields, [first, *parts] if parts else text)
        # The last part keeps its cache marker. Citations would point into text that has gone.
        last = texts[-1] | {"text": Raw(encode(text))}
        last.pop("citations", None)
        if "annotations" in last:
            last["annotations"] = Raw(b"[]")
        kept = [part for part in parts if "text" not in part or part is texts[-1]]
        return self._with_content(fields, [last if "text" in part else part for part in kept])

    def append_text(self, message: Message, text: str) -> Message:
        fields = split_object(message.raw)
        if parts := self._parts(fields):
            return self._with_content(fields, [*parts, self._text_part(message, Raw(encode(text)))])
        return self._with_content(fields, f"{message.text}\n\n{text}".lstrip("\n"))

    def leading_text(self, message: Message) -> str:
        if not message.has_attachment:
            return message.text
        texts = [read_field(part, "text", str) for part in self._parts(split_object(message.raw))]
        return "".join(f"{text}\n" for text in takewhile(lambda text: text is not None, texts))

    def mark_for_cache(self, message: Message, marks: Marks) -> Message | None:
        known: tuple[Marks, Message | None] | None = message.derived.get(Marks)
        if known is None or known[0] != marks:
            known = message.derived[Marks] = marks, self._marked(message, marks)
        return known[1]

    def mark_tools(self, prompt: Conversation) -> Conversation:
        if not (listed := read_field(prompt.fields, "tools", list[Raw])):
            return prompt
        *others, last = listed
        fields = {**prompt.fields, "tools": Raw(encode([*others, split_object(last) | MARKER]))}
        preamble = prompt.preamble._replace(marks_tools=True)
        return dataclasses.replace(prompt, fields=fields, preamble=preamble)

    def order_tools(self, prompt: Conversation, order: Sequence[int]) -> Conversation:
        for name in _TOOL_LISTS:
            if len(listed := read_field(prompt.fields, name, list[Raw]) or []) == len(order):
                fields = {**prompt.fields, name: Raw(encode([listed[at] for at in order]))}
                return self._with_fields(prompt, fields)
        return prompt

    def with_effort(self, message: Message, effort: str) -> Message:
        fields = split_object(message.raw)
        set_field(fields, self.effort_path, effort)
        set_field(fields, "reasoning.experimental", None)  # it excludes an effort
        return self._message(encode(fields))

    def keep_tools(self, prompt: Conversation, names: Collection[str]) -> Conversation:
        fields, tools = dict(prompt.fields), iter(prompt.preamble.tools)
        for name in _TOOL_LISTS:
            listed = read_field(fields, name, list[Raw]) or []
            if kept := [raw for raw in listed if next(tools).name in names]:
                fields[name] = Raw(encode(kept))
            else:
                fields.pop(name, None)
        if not names:
            fields = {name: raw for name, raw in fields.items() if name not in _NEED_TOOLS}
        fewer = self._with_fields(prompt, fields)
        has_lost_marker = prompt.preamble.marks_tools and not fewer.preamble.marks_tools
        return self.mark_tools(fewer) if has_lost_marker else fewer

    def manages_itself(self, prompt: Conversation) -> bool:
        marked = filter(attrgetter("marks"), prompt.messages)
        return bool(prompt.preamble.tools) and any(each.role != "system" for each in marked)

    def with_lifetime(self, prompt: Conversation, lifetime: str) -> Conversation:
        names = [name for name in ("tools", "cache_control") if name in prompt.fields]
        lasting = split_object(
            with_lifetime(encode({n: prompt.fields[n] for n in names}), lifetime)
        )
        preamble = prompt.preamble._replace(lifetime=lifetime * ("cache_control" in names))
        messages = [
            dataclasses.replace(
                each, raw=with_lifetime(each.raw, lifetime), lifetime=lifetime, derived={}
            )
            if each.marks
            else each
            for each in prompt.messages
        ]
        fields = {**prompt.fields, **lasting}
        return dataclasses.replace(prompt, fields=fields, preamble=preamble, messages=messages)

    def has_unusual_fields(self, prompt: Conversation) -> bool:
        unusual = prompt.fields.keys() - self.usual_fields
        return any(bytes(prompt.fields[name]) not in _EMPTY_VALUES for name in unusual)

    def add_tool(self, prompt: Conversation, function: Mapping[str, Any]) -> Conversation:
        listed = read_field(prompt.fields, "tools", list[Raw]) or []
        fields = {**prompt.fields, "tools": Raw(encode([*listed, self._function_tool(function)]))}
        return self._with_fields(prompt, fields)

    def _marked(self, message: Message, marks: Marks) -> Message | None:
        if marks.as_breakpoints and message.role == "assistant":
            return None  # the vendor would ignore it
        fields = split_object(message.raw)
        name, parts = self._text_field(fields), self._parts(fields)
        if read_field(fields, name, str) is not None:
            parts = [self._text_part(message, fields[name])]
        if (marked := with_marks(parts, marks)) is None:
            return None
        raw = encode({**fields, name: marked})
        return dataclasses.replace(message, raw=raw, marks=marks.marked, derived={})

    def _parts(self, fields: Mapping[str, Raw]) -> list[dict[str, Raw]]:
        return read_field(fields, self._text_field(fields), list[dict[str, Raw]]) or []

    def _with_fields(self, prompt: Conversation, fields: Mapping[str, Raw]) -> Conversation:
        return dataclasses.replace(prompt, fields=fields, preamble=self._preamble(fields))

    def _with_content(self, fields: dict[str, Raw], content: object) -> Message:
        return self._message(encode({**fields, self._text_field(fields): content}))

    def _message(self, raw: bytes) -> Message:
        return self._messages.get(raw) or self._messages.put(raw, self._read_message(raw))

    def _fill(
        self,
        messages: list[Message | None],
        raws: list[bytes],
        unseen: list[int],
        fields: Mapping[str, Raw],
    ) -> None:
        for at in unseen:
            try:
                messages[at] = self._message(raws[at])
            except (*JSON_ERRORS, TypeError) as error:
                # The view may hold more messages than the client's list does.
                listed = list(map(bytes, read_field(fields, self.messages_field, list[Raw]) or ()))
                position = f"[{listed.index(raws[at])}]" if raws[at] in listed else ""
                where = self.messages_field + position
                raise bad_request(f"`{where}` is not a valid message: {error}.", where) from None

    def _options_of(self, fields: Mapping[str, Raw]) -> Options:
        given = {name: raw for name, raw in fields.items() if name in self.option_fields}
        if not given:
            return self.default_options
        key = encode(given)
        if (options := self._options.get(key)) is None:
            try:
                values = {name: value for name, value in parse(key).items() if value is not None}
            except JSON_ERRORS:
                return Options(needs_model=True)  # the vendor will say what is wrong
            options = self._options.put(key, self._read_options(values))
        return options

    def _preamble_key(self, fields: Mapping[str, Raw]) -> bytes:
        names = self.preamble_fields + CACHE_FIELDS
        return b"".join(
            [b"%b%b" % (name.encode(), fields[name]) for name in names if name in fields]
        )

    def _preamble(self, fields: Mapping[str, Raw]) -> Preamble:
        key = self._preamble_key(fields)
        return self._preambles.get(key) or self._preambles.put(key, self._read_preamble(fields))

    def _read_preamble(self, fields: Mapping[str, Raw]) -> Preamble:
        try:
            parts = {n: parse_any_number(fields[n]) for n in self.preamble_fields if n in fields}
            tools: list[Tool] = []
            for name in _TOOL_LISTS:
                if isinstance(parts.get(name), list):
                    tools += map(read_tool, split_array(fields[name]))
                    parts[name] = [mapping(each).get("function", each) for each in parts[name]]
            text = b"".join(encode(part) for part in parts.values() if part)
        except JSON_ERRORS as error:
            raise bad_request(
                f"The tools or the response format cannot be read: {error}."
            ) from None
        asked = (b"%b%b" % (name.encode(), fields[name]) for name in CACHE_FIELDS if name in fields)
        return Preamble(
            hashlib.sha256(text).digest(),
            count_tokens(text.decode()),
            text.decode(),
            tuple(tools),
            marks_tools=bool(HAS_MARKER.search(fields.get("tools", b""))),
            directs_cache="cache_control" in fields or "prompt_cache_options" in fields,
            lifetime=next(filter(None, map(lifetime_in, asked)), ""),
        )
