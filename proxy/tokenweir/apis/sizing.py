"""The size of a request to any API, read from its fields without a dialect."""

from collections.abc import Mapping
from contextlib import suppress

from msgspec import Raw

from tokenweir.apis.raw_json import JSON_ERRORS, join_body, read_field, split_body
from tokenweir.apis.value_size import Size, size_of
from tokenweir.apis.values import count_of, parse_any_number

Fields = Mapping[str, Raw]

_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_ATTACHMENT_TOKENS = 1600


def input_tokens(fields: Fields) -> tuple[int, int]:
    """All of the input, and the part that is a guess at attachments, which are never text."""
    size = Size(sum(map(len, fields.values())), 0)  # for a body that only the vendor can read
    with suppress(*JSON_ERRORS):
        size = size_of(list(map(parse_any_number, fields.values())))
    attached = size.attachments * _ATTACHMENT_TOKENS
    return size.text_tokens + attached, attached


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
