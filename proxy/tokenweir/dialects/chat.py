"""Chat Completions requests, behind the conversation view."""

import dataclasses
import hashlib
import re
from collections.abc import Callable, Mapping
from typing import Any, cast

import msgspec
from msgspec import Raw

from tokenweir.dialects.wire import JSON_ERRORS, encode, read_field, split_array, split_object
from tokenweir.errors import bad_request
from tokenweir_policies.conversation import Conversation, Message, Preamble, Role, ToolCall
from tokenweir_policies.memo import Memo, compute
from tokenweir_policies.tokens import count_tokens

MAX_MESSAGES = 50_000
MAX_MODEL_CHARS = 256

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_MESSAGE_OVERHEAD_TOKENS = 4
_ATTACHMENT_TOKENS = 800
_PREAMBLE_FIELDS = ("tools", "functions", "response_format")
_MARKER_FIELDS = ("cache_control", "prompt_cache_breakpoint")
_MARKER = Raw(b'{"type":"ephemeral"}')
_HAS_MARKER = re.compile(rb'"(?:cache_control|prompt_cache_breakpoint)"\s*:\s*\{')
_SIGNED = re.compile(
    rb'"(?:signature|thought_signature|encrypted_content)"\s*:\s*"[^"]'
    rb'|"(?:redacted_thinking|reasoning\.encrypted)"'
)
_THINKING_PARTS = ("thinking", "redacted_thinking", "refusal")
_parse = msgspec.json.Decoder(float_hook=str).decode


class ChatDialect:
    """Reads each distinct message once, however many requests resend it."""

    def __init__(self, memory_bytes: int = 128 * 2**20) -> None:
        # A message also holds its text, and whatever the policies derive from it.
        self._messages = Memo[bytes, Message](memory_bytes, lambda raw, _: 4 * len(raw) + 800)
        self._preambles = Memo[bytes, Preamble](memory_bytes // 8, lambda raw, _: len(raw) + 300)

    async def read(self, fields: Mapping[str, Raw]) -> Conversation:
        model = read_field(fields, "model", str)
        if not model or len(model) > MAX_MODEL_CHARS:
            raise bad_request("`model` must be the name of a model.", "model")
        try:
            raws = list(map(bytes, split_array(fields.get("messages", b""))))
        except JSON_ERRORS:
            raws = []
        if not 0 < len(raws) <= MAX_MESSAGES:
            raise bad_request(
                f"`messages` must be an array of 1 to {MAX_MESSAGES:,} messages.", "messages"
            )
        messages = self._messages.get_many(raws)
        if not all(messages):
            unseen = [at for at, message in enumerate(messages) if message is None]
            size = sum(len(raws[at]) + 100 for at in unseen)
            await compute(size, lambda: self._fill(messages, raws, unseen))
        preamble = await self._preamble(fields)
        return Conversation(self, model, fields, preamble, cast("list[Message]", messages))

    def write(self, prompt: Conversation) -> dict[str, Any]:
        messages = Raw(b"[%b]" % b",".join([message.raw for message in prompt.messages]))
        return {**prompt.fields, "messages": messages}

    def compose(self, role: Role, text: str, *, with_reasoning: bool = False) -> Message:
        # A vendor that returns its reasoning can insist on the field in every assistant message.
        reasoning = {"reasoning_content": ""} if with_reasoning else {}
        return self._message(encode({"role": role, "content": text, **reasoning}))

    def edit_text(self, message: Message, edit: Callable[[str], str]) -> Message:
        fields = split_object(message.raw)
        if (text := read_field(fields, "content", str)) is not None:
            edited = edit(text)
            return message if edited == text else self._with_content(fields, edited)
        parts, is_changed = _parts(fields), False
        for part in parts:
            text = read_field(part, "text", str)
            if text is not None and (edited := edit(text)) != text:
                part["text"], is_changed = Raw(encode(edited)), True
        return self._with_content(fields, parts) if is_changed else message

    def replace_text(self, message: Message, text: str) -> Message:
        return self._with_content(split_object(message.raw), text)

    def mark_for_cache(self, message: Message) -> Message | None:
        if _MARKER_FIELDS not in message.derived:
            message.derived[_MARKER_FIELDS] = self._marked(message)
        marked: Message | None = message.derived[_MARKER_FIELDS]
        return marked

    def _marked(self, message: Message) -> Message | None:
        """Vendors refuse a marker on empty text and on thinking."""
        fields = split_object(message.raw)
        parts = _parts(fields)
        if read_field(fields, "content", str) is not None:
            parts = [{"type": Raw(b'"text"'), "text": fields["content"]}]
        if not parts or read_field(parts[-1], "type", str) in _THINKING_PARTS:
            return None
        if "text" in parts[-1] and not (read_field(parts[-1], "text", str) or "").strip():
            return None
        parts[-1]["cache_control"] = _MARKER
        raw = encode({**fields, "content": parts})
        return dataclasses.replace(message, raw=raw, has_marker=True, derived={})

    def _with_content(self, fields: dict[str, Raw], content: object) -> Message:
        return self._message(encode({**fields, "content": content}))

    def _message(self, raw: bytes) -> Message:
        return self._messages.get(raw) or self._messages.put(raw, _read_message(raw))

    def _fill(self, messages: list[Message | None], raws: list[bytes], unseen: list[int]) -> None:
        for at in unseen:
            try:
                messages[at] = self._message(raws[at])
            except (*JSON_ERRORS, TypeError) as error:
                where = f"messages[{at}]"
                raise bad_request(f"`{where}` is not a valid message: {error}.", where) from None

    async def _preamble(self, fields: Mapping[str, Raw]) -> Preamble:
        parts = [fields[name] for name in _PREAMBLE_FIELDS if name in fields]
        has_marker = "cache_control" in fields or "prompt_cache_options" in fields
        if not parts:
            return Preamble(has_marker=has_marker)
        raw = b" ".join(parts)
        if (preamble := self._preambles.get(raw)) is None:
            preamble = self._preambles.put(
                raw, await compute(len(raw), lambda: _read_preamble(fields))
            )
        return preamble._replace(has_marker=True) if has_marker else preamble


def _parts(fields: Mapping[str, Raw]) -> list[dict[str, Raw]]:
    return read_field(fields, "content", list[dict[str, Raw]]) or []


def _read_preamble(fields: Mapping[str, Raw]) -> Preamble:
    try:
        tools, functions, output = (_parse(fields.get(name, b"null")) for name in _PREAMBLE_FIELDS)
        if isinstance(tools, list):
            tools = [
                tool.get("function", tool) if isinstance(tool, dict) else tool for tool in tools
            ]
        text = b"".join(encode(part) for part in (tools, functions, output) if part)
    except JSON_ERRORS as error:
        raise bad_request(f"The tools or the response format cannot be read: {error}.") from None
    return Preamble(
        hashlib.sha256(text).digest(),
        count_tokens(text.decode()),
        has_tools=bool(tools or functions),
        has_marker=bool(_HAS_MARKER.search(fields.get("tools", b""))),
    )


def _read_message(raw: bytes) -> Message:
    fields = _parse(raw)
    if not isinstance(fields, dict) or not isinstance(fields.get("role"), str):
        raise TypeError("it must be an object with a `role`")
    # An unknown role is kept verbatim, as instructions are.
    role = _ROLES.get(fields["role"], "system")
    text, attachments = _read_content(fields.get("content"))
    if fields.get("audio") or fields.get("images"):
        attachments.append([fields.get("audio"), fields.get("images")])
    calls = _read_calls(fields) if role == "assistant" else ()
    call_id = str(fields.get("tool_call_id") or fields.get("name") or "")
    spoken = text + "".join(f" {call.name} {call.arguments}" for call in calls)
    identity = encode((fields["role"], text, calls, call_id, attachments))
    return Message(
        raw,
        role,
        text,
        count_tokens(spoken) + _MESSAGE_OVERHEAD_TOKENS + _ATTACHMENT_TOKENS * len(attachments),
        hashlib.sha256(identity).digest()[:16],
        calls,
        call_id,
        has_attachment=bool(attachments),
        has_marker=bool(_HAS_MARKER.search(raw)),
        has_reasoning="reasoning_content" in fields,
        is_signed=role == "assistant" and bool(_SIGNED.search(raw)),
    )


def _read_content(content: Any) -> tuple[str, list[Any]]:
    if content is None or isinstance(content, str):
        return content or "", []
    texts, attachments = [], []
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            attachments.append(part)
        elif isinstance(part.get("text"), str) and isinstance(content, list):
            texts.append(part["text"])
        elif part.get("type") not in _THINKING_PARTS:
            attachments.append({key: part[key] for key in part if key not in _MARKER_FIELDS})
    return "\n".join(texts), attachments


def _read_calls(fields: dict[str, Any]) -> tuple[ToolCall, ...]:
    calls = fields.get("tool_calls") or []
    if isinstance(legacy := fields.get("function_call"), dict):
        calls = [{"id": legacy.get("name"), "function": legacy}]
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise TypeError("`tool_calls` must be an array of objects")
    return tuple(map(_read_call, calls))


def _read_call(call: dict[str, Any]) -> ToolCall:
    tool = call.get("function") or call.get("custom")
    tool = tool if isinstance(tool, dict) else {}
    arguments = tool.get("arguments") or tool.get("input") or ""
    text = arguments if isinstance(arguments, str) else encode(arguments).decode()
    return ToolCall(str(call.get("id") or ""), str(tool.get("name") or ""), text)
