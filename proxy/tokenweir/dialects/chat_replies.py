"""What the accounts and the helper read from a Chat Completions reply."""

from typing import NamedTuple

import msgspec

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


class _Metered(msgspec.Struct, gc=False):
    usage: _Usage | None = None
    service_tier: str | None = None


class _Message(msgspec.Struct):
    content: str | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Answered(msgspec.Struct):
    choices: list[_Choice]


_decode_metered = msgspec.json.Decoder(_Metered, strict=False).decode
_decode_answered = msgspec.json.Decoder(_Answered).decode


class Metering(NamedTuple):
    usage: Usage
    service_tier: str | None = None


def read_metering(reply: bytes) -> Metering | None:
    """From a whole reply or one chunk of a stream. None if it reports no usage."""
    try:
        metered = decode_leniently(_decode_metered, reply)[0]
    except JSON_ERRORS:
        return None
    if (usage := metered.usage) is None or not usage.prompt_tokens or usage.prompt_tokens < 0:
        return None
    details = usage.prompt_tokens_details or _InputDetails()
    prompt = usage.prompt_tokens
    cached = min(prompt, details.cached_tokens or usage.prompt_cache_hit_tokens or 0)
    written = details.cache_write_tokens or details.cache_creation_input_tokens or 0
    # Gemini leaves thinking out of `completion_tokens`, and bills it.
    output = max(0, usage.completion_tokens or 0, (usage.total_tokens or 0) - prompt)
    reasoning = (usage.completion_tokens_details or _OutputDetails()).reasoning_tokens or 0
    counts = prompt, cached, min(written, prompt - cached), output, reasoning
    return Metering(Usage(*[max(0, count) for count in counts]), metered.service_tier)


def read_finished_text(reply: bytes) -> str | None:
    """The reply's text, unless it was cut off or filtered."""
    try:
        choice = _decode_answered(reply).choices[0]
    except (*JSON_ERRORS, IndexError):
        return None
    return (choice.message.content or "") if choice.finish_reason in ("stop", "eos") else None
