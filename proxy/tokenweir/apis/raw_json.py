"""Splits a JSON body into unparsed fields, so that what we do not edit is sent on byte for byte."""

import codecs
import functools
import re
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
from msgspec import Raw

from tokenweir.http.errors import ApiError, bad_request

T = TypeVar("T")

encode = msgspec.json.Encoder().encode
split_object = msgspec.json.Decoder(dict[str, Raw]).decode
split_array = msgspec.json.Decoder(list[Raw]).decode

JSON_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

# Half an emoji, as JavaScript leaves when it cuts a string, is legal JSON but not legal UTF-8.
# While we hold such a body, each lone surrogate is replaced by a character of private plane 16.
_ESCAPE = re.compile(
    rb"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u([dD][89a-fA-F][0-9a-fA-F]{2}))"
)
_STAND_IN = re.compile(rb"\xf4\x8d[\xa0-\xbf][\x80-\xbf]")
_PLANE_16 = 0x100000
MAX_VALUES = 500_000
_OBJECT = re.compile(rb"\s*\{")


class Body(NamedTuple):
    fields: dict[str, Raw]
    has_stand_ins: bool


def decode_leniently(decode: Callable[[bytes], T], text: bytes) -> tuple[T, bool]:
    """Also says whether lone surrogates had to be replaced by stand-ins."""
    try:
        return decode(text), False
    except msgspec.DecodeError:
        if b"\\ud" not in text.lower():
            raise
        return decode(_ESCAPE.sub(_stand_in, text)), True


def split_body(body: bytes) -> Body:
    body = body.removeprefix(codecs.BOM_UTF8)
    if len(body) > 2 * MAX_VALUES and _OBJECT.match(body) and _has_too_many_values(body):
        message = f"The request holds more than {MAX_VALUES:,} JSON values."
        raise ApiError(413, "request_too_large", message)
    try:
        return Body(*decode_leniently(split_object, body))
    except RecursionError:
        raise bad_request("The request body is nested too deeply.") from None
    except JSON_ERRORS as error:
        raise bad_request(f"The request body is not a JSON object: {error}.") from None


def _has_too_many_values(body: bytes) -> bool:
    """A value of two or three bytes takes a hundred times that memory once parsed."""

    def marks_in(text: bytes) -> int:
        return len(text) - len(text.translate(None, b",[{"))

    if marks_in(body) <= MAX_VALUES:
        return False
    # A value has four quotes at most, with its key.
    max_quotes = 4 * MAX_VALUES
    pieces = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', max_quotes)
    return len(pieces) > max_quotes or marks_in(b"".join(pieces[::2])) > MAX_VALUES


def join_body(fields: Mapping[str, Any], has_stand_ins: bool) -> bytes:
    body = encode(fields)
    return _STAND_IN.sub(_surrogate, body) if has_stand_ins else body


def read_field(fields: Mapping[str, Raw], name: str, kind: type[T]) -> T | None:
    """A field's value, or None if it is missing or of another type."""
    if (raw := fields.get(name)) is None:
        return None
    try:
        return cast("T", _decoder(cast("Hashable", kind))(raw))
    except JSON_ERRORS:
        return None


@functools.cache
def _decoder(kind: Hashable) -> Callable[[Raw], object]:
    return msgspec.json.Decoder(kind).decode


def _stand_in(escape: re.Match[bytes]) -> bytes:
    return chr(_PLANE_16 + int(escape[1], 16)).encode() if escape[1] else escape[0]


def _surrogate(stand_in: re.Match[bytes]) -> bytes:
    return b"\\u%04x" % (ord(stand_in[0].decode()) - _PLANE_16)
