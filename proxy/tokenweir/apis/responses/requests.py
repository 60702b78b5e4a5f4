"""Responses requests, behind the conversation view. Each input item is one message."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from msgspec import Raw

from tokenweir.apis.message_content import build_message
from tokenweir.apis.raw_json import encode, read_field, split_array, split_object
from tokenweir.apis.request_fields import own_call_effort, set_field, shared_options
from tokenweir.apis.requests import RequestDialect
from tokenweir.apis.responses.tool_items import TOOL_LISTS, read_tool_item, with_only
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

# `instructions` joins the view as a leading message with this role, and leaves it when written.
_INSTRUCTIONS = b'{"role":"(instructions)"'
_HIDDEN_HISTORY_FIELDS = (
    "previous_response_id",
    "conversation",
    "prompt",
    "background",
    "context_management",
)
_HIDDEN_HISTORY_ITEMS = ("item_reference", "compaction")
CALLS = ("function_call", "custom_tool_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")


class ResponsesDialect(RequestDialect):
    messages_field = "input"
    instructions_field = "instructions"
    preamble_fields = ("tools", "text")
    default_options = Options(is_stored=True)
    option_fields = frozenset(_HIDDEN_HISTORY_FIELDS).union(
        "stream max_output_tokens temperature reasoning text tool_choice top_logprobs store "
        "service_tier".split()
    )

    def question(self, instructions: str, text: str, cap: int, profile: Profile) -> dict[str, Any]:
        fields = {
            "instructions": instructions,
            "input": text,
            "max_output_tokens": cap,
            "store": False,
        }
        set_field(fields, "reasoning.effort", own_call_effort(profile.traits))
        return fields

    def can_read(self, fields: Mapping[str, Raw]) -> bool:
        is_shown = "model" in fields and bytes(fields.get("input", b"[]")) not in (b"[]", b"null")
        return is_shown or not any(
            name in fields for name in (*_HIDDEN_HISTORY_FIELDS, "instructions")
        )

    async def read(self, fields: Mapping[str, Raw]) -> Conversation:
        request = await super().read(fields)
        kinds = {message.call_id for message in request.messages}
        if not kinds.isdisjoint(_HIDDEN_HISTORY_ITEMS):
            request.options = request.options._replace(has_hidden_history=True)
        if not kinds.isdisjoint(TOOL_LISTS):
            efforts = [message.effort for message in request.messages if message.effort]
            request.options = request.options._replace(
                has_inline_tools=any(message.tools for message in request.messages),
                later_effort=efforts[-1] if efforts else None,
            )
        return _with_inline_tools(request)

    def manages_itself(self, prompt: Conversation) -> bool:
        keys_its_cache = "prompt_cache_key" in prompt.fields and not prompt.options.is_stored
        return (keys_its_cache and bool(prompt.preamble.tools)) or super().manages_itself(prompt)

    def keep_tools(self, prompt: Conversation, names: Collection[str]) -> Conversation:
        prompt = super().keep_tools(prompt, names)
        if prompt.options.has_inline_tools:
            prompt = prompt.with_messages(
                [
                    self._message(with_only(each, names))
                    if any(tool.name not in names for tool in each.tools)
                    else each
                    for each in prompt.messages
                ]
            )
        return _with_inline_tools(prompt)

    def add_tool(self, prompt: Conversation, function: Mapping[str, Any]) -> Conversation:
        return _with_inline_tools(super().add_tool(prompt, function))

    def write(self, prompt: Conversation, profile: Profile) -> dict[str, Any]:
        first, *rest = prompt.messages
        if not first.is_field:
            fields = super().write(prompt, profile)
            if _has_instructions(fields):
                del fields["instructions"]
            return fields
        fields = super().write(prompt.with_messages(rest), profile)
        return fields | {"instructions": split_object(first.raw)["content"]}

    def compose(self, role: Role, text: str, *, with_reasoning: bool = False) -> Message:
        # As input items, our instructions would accumulate in a history that the vendor stores.
        wire_role = "(instructions)" if role == "system" else role
        return self._message(encode({"role": wire_role, "content": text}))

    def _function_tool(self, function: Mapping[str, Any]) -> dict[str, Any]:
        # This API makes a function strict unless told not to, and then no argument is optional.
        return {"type": "function", **function, "strict": False}

    def _split_messages(self, fields: Mapping[str, Raw]) -> list[bytes]:
        items = input_items(fields)
        if _has_instructions(fields):
            items.insert(0, b'%b,"content":%b}' % (_INSTRUCTIONS, fields["instructions"]))
        return items

    def _text_field(self, fields: Mapping[str, Raw]) -> str:
        return "output" if "output" in fields else "content"

    def _text_part(self, message: Message, text: Raw) -> dict[str, Raw]:
        kind = b'"output_text"' if message.role == "assistant" else b'"input_text"'
        return {"type": Raw(kind), "text": text}

    def _marked(self, message: Message, marks: Marks) -> Message | None:
        if message.is_field:
            item = encode({"role": "system", "content": message.text})
            message = dataclasses.replace(message, raw=item, is_field=False)
        return super()._marked(message, marks) if message.text else None

    def _read_message(self, raw: bytes) -> Message:
        item = parse_any_number(raw)
        if not isinstance(item, dict) or not item.keys() & {"role", "type", "id"}:
            raise TypeError("it must be an object with a `role` or a `type`")
        kind = str(item.get("type") or ("message" if "role" in item else "item_reference"))
        if kind == "message":
            role = str(item.get("role"))
            if raw.startswith(_INSTRUCTIONS):
                return dataclasses.replace(
                    build_message(raw, "system", item["content"]), is_field=True
                )
            return build_message(raw, role, item.get("content"))
        if kind in CALLS:
            return build_message(raw, "assistant", None, calls=(read_call(item),))
        if kind in _RESULTS:
            return build_message(raw, "tool", item.get("output"), call_id=str(item.get("call_id")))
        if kind == "reasoning":
            # As part of the assistant's turn, it stays or goes with the item that follows it.
            return build_message(raw, "assistant", None, call_id=str(item.get("id")))
        # Whatever else a model or a client's tool did is kept, as an attachment is.
        role = "tool" if kind.endswith(("_output", "_response")) else "assistant"
        message = build_message(raw, role, None, attachments=[item], call_id=kind)
        return read_tool_item(message, item) if kind in TOOL_LISTS else message

    def _read_options(self, values: dict[str, Any]) -> Options:
        text = mapping(values.get("text"))
        return shared_options(values, mapping(text.get("format")))._replace(
            max_tokens=count_of(values.get("max_output_tokens")),
            verbosity=typed(text.get("verbosity"), str),
            needs_model=bool(values.get("top_logprobs")),
            has_hidden_history=any(values.get(name) for name in _HIDDEN_HISTORY_FIELDS),
            is_stored=values.get("store") is not False,
            is_deferred=bool(values.get("background")),
        )

    def _write_options(
        self, fields: dict[str, Any], prompt: Conversation, profile: Profile
    ) -> None:
        options, adjusted = prompt.options, prompt.adjusted
        if "max_tokens" in adjusted and options.max_tokens:
            fields["max_output_tokens"] = options.max_tokens
        if "is_stored" in adjusted:
            fields["store"] = options.is_stored
        if "effort" in adjusted:
            set_field(fields, "reasoning.effort", options.effort)
        if "verbosity" in adjusted:
            set_field(fields, "text.verbosity", options.verbosity)
        if "tool_choice" in adjusted and prompt.preamble.tools:
            fields["tool_choice"] = options.tool_choice


def _with_inline_tools(prompt: Conversation) -> Conversation:
    """For a prompt whose preamble has just been read from its fields."""
    if not prompt.options.has_inline_tools:
        return prompt
    inline = tuple(tool for message in prompt.messages for tool in message.tools)
    preamble = prompt.preamble._replace(tools=prompt.preamble.tools + inline)
    return dataclasses.replace(prompt, preamble=preamble)


def _has_instructions(fields: Mapping[str, Raw]) -> bool:
    return bytes(fields.get("instructions", b"")).startswith(b'"')


def input_items(fields: Mapping[str, Raw]) -> list[bytes]:
    if read_field(fields, "input", str) is not None:
        return [b'{"role":"user","content":%b}' % fields["input"]]
    return list(map(bytes, split_array(fields["input"])))


def read_call(item: dict[str, Any]) -> ToolCall:
    arguments = item.get("arguments") or item.get("input") or ""
    return ToolCall(str(item.get("call_id")), str(item.get("name")), str(arguments))
