"""The tokens in any JSON value of a request, where encoded data is never counted as text."""

import re
from typing import Any, NamedTuple

from tokenweir_policies.core.tokens import count_tokens

_DATA_URL = re.compile(r"data:[^,]{1,99};base64,")
_BASE64 = re.compile(r"[A-Za-z0-9+/=_\r\n-]{200,}+")
_KINDS_OF_CHARACTER = tuple(map(re.compile, ("[a-z]", "[A-Z]", "[0-9]")))
_DATA_FIELDS = frozenset("data file_data image images image_url audio bytes result".split())
_LINK_FIELDS = frozenset(("file_id", "file_url", "image_url"))
_OPAQUE_FIELDS = frozenset(("signature", "encrypted_content"))


class Size(NamedTuple):
    text_tokens: int
    attachments: int


def size_of(value: Any) -> Size:
    texts, numbers, attachments, waiting = list[str](), 0, 0, [("", value)]
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, dict):
            texts += value
            # Chat wraps an image's address in an object of its own.
            waiting += (
                (name if (name, key) == ("image_url", "url") else key, item)
                for key, item in value.items()
            )
            attachments += value.get("type") == "url"
        elif isinstance(value, list):
            waiting += ((name, item) for item in value)
        elif not isinstance(value, str):
            numbers += 1  # in a list, these are tokens already
        elif _is_encoded(name, value):
            attachments += name not in _OPAQUE_FIELDS
        else:
            texts.append(value)
            attachments += name in _LINK_FIELDS
    return Size(numbers + count_tokens(" ".join(texts)), attachments)


def _is_encoded(name: str, text: str) -> bool:
    if _DATA_URL.match(text):
        return True
    if not _BASE64.fullmatch(text):
        return False
    is_data = name in _DATA_FIELDS or name in _OPAQUE_FIELDS
    return is_data or all(kind.search(text) for kind in _KINDS_OF_CHARACTER)
