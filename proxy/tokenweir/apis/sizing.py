"""The size of a request to any API, read from its fields without a dialect."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import Raw

from tokenweir.apis.raw_json import JSON_ERRORS, join_body, read_field, split_body
from tokenweir.apis.requests import count_of, mapping, parse_any_number
from tokenweir_policies.core.tokens import count_tokens

Fields = Mapping[str, Raw]

_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_ENCODED = re.compile(
    r"data:[^,]{1,99};base64,|(?:[A-Za-z0-9+/_-]{64,}+\r?\n){8}|[A-Za-z0-9+/_-]{2000}"
)
_ATTACHMENT_TOKENS = 1600
_ATTACHMENTS = (
    "image",
    "image_url",
    "input_image",
    "input_audio",
    "file",
    "input_file",
    "document",
)


def input_tokens(fields: Fields) -> tuple[int, int]:
    """All of the input, and the part that is a guess at attachments, which are never text."""
    texts, numbers, attachments, waiting = [], 0, 0, list[Any]()
    with suppress(*JSON_ERRORS):
        waiting += map(parse_any_number, fields.values())
    while waiting:
        if isinstance(value := waiting.pop(), dict):
            is_text = mapping(value.get("source")).get("type") in ("text", "content")
            if value.get("type") in _ATTACHMENTS and not is_text:
                attachments += 1
            else:
                waiting += value.values()
        elif isinstance(value, list):
            numbers += sum(isinstance(item, int) for item in value)  # these are tokens already
            waiting += value
        elif isinstance(value, str):
            if _ENCODED.match(value):
                attachments += 1
            else:
                texts.append(value)
    attached = attachments * _ATTACHMENT_TOKENS
    return numbers + count_tokens(" ".join(texts)) + attached, attached


def output_cap(fields: Fields) -> int | None:
    """Of two caps a vendor may heed either, so this is the larger."""
    return max(filter(None, (_count(fields, name) for name in _CAPS)), default=None)


def copies(fields: Fields) -> int:
    """How many replies the request asks for."""
    prompts = read_field(fields, "prompt", list[str | list[int]]) or [""]
    return max(_count(fields, name) or 1 for name in ("n", "best_of")) * len(prompts)


def thinking_budget(fields: Fields) -> int:
    nested = ("thinking", "budget_tokens"), ("reasoning", "max_tokens")
    inner = (
        _count(read_field(fields, outer, dict[str, Raw]) or {}, name) for outer, name in nested
    )
    return max(filter(None, (_count(fields, "thinking_budget"), *inner)), default=0)


def with_cap(body: bytes, cap: int) -> bytes:
    """Lowers each cap that is above this one."""
    fields, has_stand_ins = split_body(body)
    lowered = {name: cap for name in _CAPS if (_count(fields, name) or 0) > cap}
    return join_body({**fields, **lowered}, has_stand_ins)


def _count(fields: Fields, name: str) -> int | None:
    with suppress(KeyError, *JSON_ERRORS):
        return count_of(parse_any_number(fields[name]))
    return None
