"""JSON whose numbers keep their exact text, so that `1.10` and 30-digit ids survive a rewrite."""

import json
from typing import Any, NoReturn

import msgspec

_encode = msgspec.json.Encoder().encode


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(merged := dict(pairs)) < len(pairs):
        raise ValueError("an object repeats a key")
    return merged


_decode = json.JSONDecoder(
    parse_int=msgspec.Raw,
    parse_float=msgspec.Raw,
    parse_constant=msgspec.Raw,
    object_pairs_hook=_without_duplicates,
).decode

# Rewrites recurse, and must stay well inside the interpreter's stack.
_MAX_DEPTH, _MAX_VALUES = 60, 500_000
CONTAINERS = frozenset((dict, list))


def read_container(text: str) -> dict[str, Any] | list[Any] | None:
    """The object or array that `text` is, with numbers as `msgspec.Raw`; None if it is not one."""
    if text.lstrip()[:1] not in ("{", "[") or sum(map(text.count, ",[{")) > _MAX_VALUES:
        return None
    try:
        value: dict[str, Any] | list[Any] = _decode(text)
        _encode(value)  # refuses lone surrogates
    except (ValueError, RecursionError):
        return None
    return value if _is_shallow(value) else None


def write(value: Any) -> str:
    return _encode(value).decode()


def _is_shallow(value: Any) -> bool:
    level = [value]
    for _ in range(_MAX_DEPTH):
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, dict) else node)
            if type(child) in CONTAINERS
        ]
        if not level:
            return True
    return False


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


# Numbers are only checked here, and a long one would be slow to convert.
checking_decoder = json.JSONDecoder(parse_constant=_refuse, parse_int=len, parse_float=len)


def is_json(text: str) -> bool:
    try:
        checking_decoder.decode(text)
    except (ValueError, RecursionError):
        return False
    return True
