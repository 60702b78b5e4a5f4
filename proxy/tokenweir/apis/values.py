"""Reads a JSON value that a client or a vendor may have given in any type."""

import math
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
parse = msgspec.json.Decoder().decode
parse_any_number = msgspec.json.Decoder(float_hook=str).decode


def typed(value: Any, kind: type[T]) -> T | None:
    """A client's value if it has the usual type. Validation is left to the vendor."""
    return value if type(value) is kind else None


def count_of(value: Any) -> int | None:
    """A positive count in any form that a lenient vendor takes: 100, 100.0 or "100"."""
    with suppress(TypeError, ValueError, OverflowError):
        if type(value) is not bool and (count := math.ceil(float(value))) > 0:
            return value if type(value) is int else count
    return 2**63 if type(value) is int and value > 0 else None


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
