"""Reads the tags that label a request, such as `customer=acme,feature=search`."""

import re
from urllib.parse import unquote

from multidict import CIMultiDictProxy

from tokenweir.http.errors import ApiError
from tokenweir.http.headers import TAGS
from tokenweir.util.labels import MAX_LABEL_CHARS, printable

MAX_TAGS, MAX_NAME_CHARS, MAX_HEADER_CHARS = 10, 64, 4096
TAG_NAME = re.compile(rf"[\w.-]{{1,{MAX_NAME_CHARS}}}")


def read_tags(headers: CIMultiDictProxy[str]) -> dict[str, str]:
    """Refuses what it cannot keep whole, since a cut or dropped tag would bill someone else."""
    if TAGS not in headers:
        return {}
    text, tags = ",".join(headers.getall(TAGS)), dict[str, str]()
    if len(text) > MAX_HEADER_CHARS:
        raise _invalid(f"is longer than {MAX_HEADER_CHARS:,} characters")
    for pair in filter(str.strip, text.split(",")):
        name, _, value = map(_decoded, pair.partition("="))
        if not (name and value):
            raise _invalid("must be name=value pairs, such as `customer=acme,feature=search`")
        if not TAG_NAME.fullmatch(name):
            raise _invalid(
                f"has a name that is not 1 to {MAX_NAME_CHARS} letters, digits, `_`, `.` or `-`"
            )
        if name in tags:
            raise _invalid(f"gives `{name}` twice")
        if len(value) > MAX_LABEL_CHARS:
            raise _invalid(f"gives `{name}` a value of over {MAX_LABEL_CHARS} characters")
        if printable(value) != value:
            raise _invalid(f"gives `{name}` a value that is not printable UTF-8")
        tags[name] = value
    if len(tags) > MAX_TAGS:
        raise _invalid(f"has more than {MAX_TAGS} tags")
    return tags


def _decoded(text: str) -> str:
    try:
        return unquote(text.strip(), errors="strict")
    except UnicodeError:
        raise _invalid("has percent-encoding that is not UTF-8") from None


def _invalid(problem: str) -> ApiError:
    return ApiError(400, "invalid_tags", f"The header `{TAGS}` {problem}.")
