"""Chat Completions requests, behind the conversation view."""

import re
from collections.abc import Mapping
from typing import Any

from tokenweir.apis.message_content import build_message
from tokenweir.apis.raw_json import encode
from tokenweir.apis.request_fields import own_call_effort, set_field, shared_options
from tokenweir.apis.requests import RequestDialect
from tokenweir.apis.thinking import thinking_options
from tokenweir.apis.values import count_of, mapping, parse_any_number, typed
from tokenweir.vendors.profiles import CAP_FIELDS, Profile
from tokenweir_policies.core.conversation import Conversation, Message, Options, ToolCall

_SIGNED = re.compile(
    rb'"(?:signature|thought_signature|encrypted_content)"\s*:\s*"[^"]'
    rb'|"(?:redacted_thinking|reasoning\.encrypted)"'
)
# A request with any of these fields needs the requested model, not a canned reply or another.
_NEED_THE_MODEL = frozenset(
    "logprobs top_logprobs logit_bias audio prediction web_search_options models grammar "
    "json_schema guided_json guided_regex guided_choice guided_grammar structured_outputs".split()
)


class ChatDialect(RequestDialect):
    messages_field = "messages"
    preamble_fields = ("tools", "functions", "response_format")
    option_fields = _NEED_THE_MODEL.union(
        CAP_FIELDS,
        "stream n temperature reasoning_effort reasoning verbosity response_format tool_choice "
        "function_call modalities thinking enable_thinking thinking_budget stop store "
        "mcp_servers output_config service_tier".split(),
    )

    def question(self, instructions: str, text: str, cap: int, profile: Profile) -> dict[str, Any]:
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": text}]
        fields = {"messages": messages, profile.cap_field: cap, **profile.unstreamed_fields}
        set_field(fields, "reasoning_effort", own_call_effort(profile.traits))
        return fields

    def _function_tool(self, function: Mapping[str, Any]) -> dict[str, Any]:
        return {"type": "function", "function": function}

    def _read_message(self, raw: bytes) -> Message:
        fields = parse_any_number(raw)
        if not isinstance(fields, dict) or not isinstance(role := fields.get("role"), str):
            raise TypeError("it must be an object with a `role`")
        return build_message(
            raw,
            role,
            fields.get("content"),
            attachments=[fields[name] for name in ("audio", "images") if fields.get(name)],
            calls=read_calls(fields) if role == "assistant" else (),
            call_id=str(fields.get("tool_call_id") or fields.get("name") or ""),
            name=str(fields.get("name") or ""),
            has_reasoning="reasoning_content" in fields,
            is_signed=role == "assistant" and bool(_SIGNED.search(raw)),
        )

    def _read_options(self, values: dict[str, Any]) -> Options:
        options = shared_options(values, mapping(values.get("response_format")))
        caps = [cap for name in CAP_FIELDS if (cap := count_of(values.get(name)))]
        choices = count_of(values.get("n")) or 1
        is_special = options.needs_model or any(values.get(name) for name in _NEED_THE_MODEL)
        effort = values.get("reasoning_effort") or mapping(values.get("output_config")).get(
            "effort"
        )
        return options._replace(
            choices=choices,
            has_inline_tools="web_search_options" in values,
            max_tokens=min(caps, default=None),
            effort=typed(effort, str) or options.effort,
            **thinking_options(
                values, has_effort=bool(values.get("reasoning_effort") or options.effort)
            ),
            verbosity=typed(values.get("verbosity"), str),
            needs_model=is_special
            or "web_search_options" in values
            or choices > 1
            or values.get("modalities", ["text"]) != ["text"],
        )

    def _write_options(
        self, fields: dict[str, Any], prompt: Conversation, profile: Profile
    ) -> None:
        options, adjusted = prompt.options, prompt.adjusted
        if "max_tokens" in adjusted and options.max_tokens is not None:
            for name in CAP_FIELDS:
                set_field(fields, name, options.max_tokens if name == profile.cap_field else None)
        if "effort" in adjusted:
            is_nested = "reasoning" in fields and "reasoning_effort" not in fields
            set_field(
                fields, "reasoning.effort" if is_nested else "reasoning_effort", options.effort
            )
        if "model" in adjusted and not options.is_stream:
            fields |= profile.unstreamed_fields
        if "verbosity" in adjusted:
            set_field(fields, "verbosity", options.verbosity)
        if "tool_choice" in adjusted and prompt.preamble.tools:
            fields["tool_choice" if "tools" in fields else "function_call"] = options.tool_choice


def read_calls(message: dict[str, Any]) -> tuple[ToolCall, ...]:
    calls = message.get("tool_calls") or []
    if isinstance(legacy := message.get("function_call"), dict):
        calls = [{"id": legacy.get("name"), "function": legacy}]
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise TypeError("`tool_calls` must be an array of objects")
    return tuple(map(_read_call, calls))


def _read_call(call: dict[str, Any]) -> ToolCall:
    tool = mapping(call.get("function") or call.get("custom"))
    arguments = tool.get("arguments") or tool.get("input") or ""
    text = arguments if isinstance(arguments, str) else encode(arguments).decode()
    return ToolCall(str(call.get("id") or ""), str(tool.get("name") or ""), text)
