"""Anthropic Messages requests, behind the conversation view.

`system` joins the view as a leading message. A user message that holds tool results becomes one
message for each result and one for what follows them, and is put together again when written.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Raw

from tokenweir.apis.cache_markers import MARKER
from tokenweir.apis.message_content import build_message
from tokenweir.apis.raw_json import JSON_ERRORS, encode, read_field, split_array, split_object
from tokenweir.apis.request_fields import own_call_effort, set_field
from tokenweir.apis.requests import USUAL_FIELDS, RequestDialect
from tokenweir.apis.thinking import thinking_options
from tokenweir.apis.values import count_of, mapping, parse_any_number, typed
from tokenweir.vendors.profiles import Profile
from tokenweir_policies.core.conversation import (
    Conversation,
    Marks,
    Message,
    Options,
    Role,
    ToolCall,
)
from tokenweir_policies.core.memo import Memo

_SYSTEM, _AFTER_RESULTS = b'{"role":"(system)","content":', b'{"role":"(after results)","content":'
_ROLES = {"user": "user", "(after results)": "user", "assistant": "assistant"}
_HOLDS_RESULTS = re.compile(rb'"type"\s*:\s*"tool_result"')
_EDITS_HISTORY = ("context_management", "compaction")
_TOOL_CHOICES: dict[Any, Any] = {"any": "required", "tool": "required", "none": "none"}


class MessagesDialect(RequestDialect):
    messages_field = "messages"
    instructions_field = "system"
    preamble_fields = ("tools", "output_config")
    effort_path = "output_config.effort"
    takes_effort_beside_tools = True
    usual_fields = USUAL_FIELDS | {"system", "stop_sequences", "output_config", "speed"}
    option_fields = frozenset(
        "stream max_tokens temperature thinking output_config output_format tool_choice "
        "stop_sequences mcp_servers container thread service_tier".split()
    )

    def __init__(self, memory_bytes: int = 128 * 2**20) -> None:
        super().__init__(memory_bytes)
        self._pieces = Memo[bytes, list[bytes]](
            memory_bytes // 2, lambda raw, _: 2 * len(raw) + 300
        )

    def question(self, instructions: str, text: str, cap: int, profile: Profile) -> dict[str, Any]:
        messages = [{"role": "user", "content": text}]
        fields = {"system": instructions, "messages": messages, "max_tokens": cap}
        set_field(fields, self.effort_path, own_call_effort(profile.traits))
        return fields

    async def read(self, fields: Mapping[str, Raw]) -> Conversation:
        request = await super().read(fields)
        if efforts := [message.effort for message in request.messages if message.effort]:
            request.options = request.options._replace(later_effort=efforts[-1])
        return request

    def manages_itself(self, prompt: Conversation) -> bool:
        return prompt.has_markers or any(name in prompt.fields for name in _EDITS_HISTORY)

    def write(self, prompt: Conversation, profile: Profile) -> dict[str, Any]:
        fields, first = super().write(prompt, profile), prompt.messages[0]
        if first.is_field:
            fields["system"] = split_object(first.raw)["content"]
        return fields

    def compose(self, role: Role, text: str, *, with_reasoning: bool = False) -> Message:
        wire_role = "(system)" if role == "system" else role
        return self._message(encode({"role": wire_role, "content": text}))

    def _join_messages(self, messages: Sequence[Message]) -> list[bytes]:
        joined, blocks = list[bytes](), list[bytes]()
        for message in messages:
            if message.role == "tool":
                blocks.append(message.raw)
                continue
            if is_rest := message.raw.startswith(_AFTER_RESULTS):
                blocks += map(bytes, split_array(split_object(message.raw)["content"]))
            if blocks:
                joined.append(_user_message(blocks))
                blocks = []
            if not (is_rest or message.is_field):
                joined.append(message.raw)
        return [*joined, _user_message(blocks)] if blocks else joined

    def _split_messages(self, fields: Mapping[str, Raw]) -> list[bytes]:
        raws = super()._split_messages(fields)
        system = bytes(fields.get("system", b"null"))
        view = [b"%b%b}" % (_SYSTEM, system)] if raws and system[:1] in b'"[' and system[2:] else []
        for raw, pieces in zip(raws, self._pieces.get_many(raws), strict=True):
            view += pieces or self._pieces.put(raw, _pieces_of(raw))
        return view

    def _function_tool(self, function: Mapping[str, Any]) -> dict[str, Any]:
        named = {name: function[name] for name in ("name", "description")}
        return named | {"input_schema": function["parameters"]}

    def _marked(self, message: Message, marks: Marks) -> Message | None:
        if marks.as_breakpoints:
            return None
        if message.role != "tool" or not marks.marked:
            return super()._marked(message, marks)
        raw = encode(split_object(message.raw) | MARKER)
        return dataclasses.replace(message, raw=raw, marks=marks.marked, derived={})

    def _read_message(self, raw: bytes) -> Message:
        fields = parse_any_number(raw)
        if mapping(fields).get("type") == "tool_result":
            call_id = str(fields.get("tool_use_id"))
            return build_message(raw, "tool", fields.get("content"), call_id=call_id)
        if not isinstance(mapping(fields).get("role"), str):
            raise TypeError("it must be an object with a `role`")
        content = fields.get("content")
        blocks = list(map(mapping, typed(content, list) or ()))
        if calls := read_calls(blocks):
            content = [block for block in blocks if block.get("type") != "tool_use"]
        is_signed = any(
            block.get("signature") or block.get("type") == "redacted_thinking" for block in blocks
        )
        role = _ROLES.get(fields["role"], "system")
        message = build_message(
            raw, role, content, calls=calls, has_reasoning=is_signed, is_signed=is_signed
        )
        message.is_field = raw.startswith(_SYSTEM)
        message.effort = typed(mapping(fields.get("output_config")).get("effort"), str)
        return message

    def _read_options(self, values: dict[str, Any]) -> Options:
        output, choice = mapping(values.get("output_config")), mapping(values.get("tool_choice"))
        schema = mapping(output.get("format") or values.get("output_format")).get("schema")
        temperature, effort = values.get("temperature"), typed(output.get("effort"), str)
        return Options(
            is_stream=values.get("stream") is True,
            max_tokens=0 if values.get("max_tokens") == 0 else count_of(values.get("max_tokens")),
            temperature=temperature if type(temperature) in (int, float) else None,
            effort=effort,
            wants_json=isinstance(schema, dict),
            schema=encode(schema) if isinstance(schema, dict) else None,
            tool_choice=_TOOL_CHOICES.get(typed(choice.get("type"), str), "auto"),
            named_tools=(name,) if (name := typed(choice.get("name"), str)) else (),
            needs_model=values.get("max_tokens") == 0,  # it only warms the cache
            has_hidden_history="thread" in values,
            service_tier=typed(values.get("service_tier"), str),
            has_stop=bool(values.get("stop_sequences")),
            has_side_effects=bool(values.get("mcp_servers") or values.get("container")),
        )._replace(**thinking_options(values, has_effort=effort is not None))

    def _write_options(
        self, fields: dict[str, Any], prompt: Conversation, profile: Profile
    ) -> None:
        options, adjusted = prompt.options, prompt.adjusted
        if "max_tokens" in adjusted and options.max_tokens is not None:
            fields["max_tokens"] = options.max_tokens
        if "effort" in adjusted:
            set_field(fields, self.effort_path, options.effort)
        if "tool_choice" in adjusted and prompt.preamble.tools:
            fields["tool_choice"] = {"type": options.tool_choice.replace("required", "any")}
        if "model" in adjusted and (thinking := read_field(fields, "thinking", dict)):
            is_taken = thinking.get("type") in profile.messages.thinking_types
            set_field(fields, "thinking", thinking if is_taken else None)


def read_calls(blocks: Sequence[dict[str, Any]]) -> tuple[ToolCall, ...]:
    return tuple(
        ToolCall(str(each.get("id")), str(each.get("name")), encode(each.get("input")).decode())
        for each in blocks
        if each.get("type") == "tool_use"
    )


def _pieces_of(raw: bytes) -> list[bytes]:
    """A message of any unusual shape stays whole, and its results count as attachments."""
    if not _HOLDS_RESULTS.search(raw):
        return [raw]
    try:
        fields = split_object(raw)
        blocks = list(map(bytes, split_array(fields["content"])))
        kinds = [read_field(split_object(block), "type", str) for block in blocks]
    except (*JSON_ERRORS, KeyError):
        return [raw]
    count = kinds.count("tool_result")
    is_usual = len(fields) == 2 and read_field(fields, "role", str) == "user"
    if not (count and is_usual) or "tool_result" in kinds[count:]:
        return [raw]
    rest = [b"%b[%b]}" % (_AFTER_RESULTS, b",".join(blocks[count:]))] if blocks[count:] else []
    return blocks[:count] + rest


def _user_message(blocks: list[bytes]) -> bytes:
    return b'{"role":"user","content":[%b]}' % b",".join(blocks)
