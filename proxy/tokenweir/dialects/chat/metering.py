"""What the accounts read from a Chat Completions reply, without building the rest of it."""

import msgspec

from tokenweir.dialects.replies import Metering, checked_usage
from tokenweir.dialects.wire import JSON_ERRORS, decode_leniently
from tokenweir_policies.costs import Usage


class _InputDetails(msgspec.Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_creation_input_tokens: int | None = None  # Qwen


class _OutputDetails(msgspec.Struct, gc=False):
    reasoning_tokens: int | None = None


class _Usage(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _InputDetails | None = None
    completion_tokens_details: _OutputDetails | None = None
    prompt_cache_hit_tokens: int | None = None  # DeepSeek


class _Function(msgspec.Struct, gc=False):
    name: str | None = None


class _Call(msgspec.Struct, gc=False):
    function: _Function | None = None
    custom: _Function | None = None


class _Message(msgspec.Struct, gc=False):
    tool_calls: list[_Call] | None = None


class _Choice(msgspec.Struct, gc=False):
    message: _Message | None = None
    finish_reason: str | None = None


class _Metered(msgspec.Struct, gc=False):
    usage: _Usage | None = None
    service_tier: str | None = None
    choices: list[_Choice] | None = None


_decode = msgspec.json.Decoder(_Metered, strict=False).decode
_NO_INPUT_DETAILS, _NO_OUTPUT_DETAILS = _InputDetails(), _OutputDetails()


def read_metering(reply: bytes) -> Metering:
    """From a whole reply or one chunk of a stream. Embeddings and completions read the same."""
    try:
        metered = decode_leniently(_decode, reply)[0]
    except JSON_ERRORS:
        return Metering()
    tools, is_cut = [], False
    for choice in metered.choices or ():
        is_cut |= choice.finish_reason == "length"
        for call in (choice.message and choice.message.tool_calls) or ():
            if (tool := call.function or call.custom) and tool.name:
                tools.append(tool.name)
    usage = _read_usage(metered.usage) if metered.usage else None
    return Metering(usage, metered.service_tier, tuple(tools), is_cut)


def _read_usage(usage: _Usage) -> Usage | None:
    prompt, details = usage.prompt_tokens or 0, usage.prompt_tokens_details or _NO_INPUT_DETAILS
    return checked_usage(
        prompt,
        details.cached_tokens or usage.prompt_cache_hit_tokens or 0,
        details.cache_write_tokens or details.cache_creation_input_tokens or 0,
        # Gemini leaves thinking out of `completion_tokens`, and bills it.
        max(usage.completion_tokens or 0, (usage.total_tokens or 0) - prompt),
        (usage.completion_tokens_details or _NO_OUTPUT_DETAILS).reasoning_tokens or 0,
    )
