"""Under the proxy's own vendor key, whatever one app stores at the vendor is open to all others."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Raw

from tokenweir.access.callers import App
from tokenweir.apis.raw_json import JSON_ERRORS, read_field
from tokenweir.apis.requests import parse_any_number
from tokenweir.http.errors import ApiError, bad_request

STATELESS = re.compile(
    r"models|(?:chat/)?completions|responses(?:/input_tokens|/compact)?|messages(?:/count_tokens)?"
    r"|embeddings|moderations|rerank|audio/(?:speech|transcriptions|translations)"
    r"|images/(?:generations|edits|variations)"
)
# The fields that refer to stored data, and the path that holds such data.
_AT_THE_TOP = {
    "previous_response_id": "responses",
    "conversation": "conversations",
    "container": "containers",
}
_ANYWHERE = {
    "file_id": "files",
    "file_ids": "files",
    "vector_store_ids": "vector_stores",
    "container": "containers",
}
_THE_APPS_OWN = ("metadata", "parameters", "input_schema", "schema")
_ESCAPED_LETTER = re.compile(rb"\\u00[5-7]")


class _Item(msgspec.Struct, gc=False):
    id: Any = None
    role: Any = None
    type: Any = None


def check_shared_use(
    app: App, method: str, path: str, body: bytes, fields: Mapping[str, Raw]
) -> None:
    is_listing = method == "GET" and path.partition("/")[0] == "models"
    if not (is_listing or (method == "POST" and STATELESS.fullmatch(path)) or app.may_use(path)):
        raise _closed(app, "This path reaches", path.partition("/")[0])
    try:
        references = dict(_references(body, fields))
    except JSON_ERRORS:
        raise bad_request("The request body is not valid JSON.") from None
    for name, holder in references.items():
        if not app.may_use(f"{holder}/id"):
            raise _closed(app, f"`{name}` refers to", holder)


def _references(body: bytes, fields: Mapping[str, Raw]) -> Iterator[tuple[str, str]]:
    if not fields and body.lstrip().startswith(b"{"):
        parse_any_number(body)  # a vendor might read what we could not
    for name, holder in _AT_THE_TOP.items():
        if name in fields and parse_any_number(fields[name]):
            yield name, holder
    for item in read_field(fields, "input", list[_Item | str]) or ():
        if isinstance(item, _Item) and (
            item.type == "item_reference" or (item.id and not (item.role or item.type))
        ):
            yield "input", "responses"
    if any(b'"%b"' % name.encode() in body for name in _ANYWHERE) or _ESCAPED_LETTER.search(body):
        yield from _within({name: parse_any_number(raw) for name, raw in fields.items()})


def _within(value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, list):
        for item in value:
            yield from _within(item)
    elif isinstance(value, dict) and value.get("type") != "tool_use":
        for name, member in value.items():
            if name in _ANYWHERE and member and not isinstance(member, dict):
                yield name, _ANYWHERE[name]
            elif name not in _THE_APPS_OWN:
                yield from _within(member)


def _closed(app: App, what: str, holder: str) -> ApiError:
    message = (
        f"{what} what is stored at the vendor, which all apps share under the proxy's key. "
        f"An operator can allow it by adding `{holder}*` to apps.{app.name}.paths."
    )
    return ApiError(403, "path_not_allowed", message)
