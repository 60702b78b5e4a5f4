"""Restricts access to data stored at the vendor, which all apps share under the proxy's key."""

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
_TOP_LEVEL_REFERENCES = {
    "previous_response_id": "responses",
    "conversation": "conversations",
    "container": "containers",
}
_NESTED_REFERENCES = {
    "file_id": "files",
    "file_ids": "files",
    "vector_store_ids": "vector_stores",
    "container": "containers",
}
_APP_DEFINED_FIELDS = ("metadata", "parameters", "input_schema", "schema")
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
        raise _path_not_allowed(app, "This path reaches", path.partition("/")[0])
    try:
        references = dict(_references(body, fields))
    except JSON_ERRORS:
        raise bad_request("The request body is not valid JSON.") from None
    for name, data_path in references.items():
        if not app.may_use(f"{data_path}/id"):
            raise _path_not_allowed(app, f"`{name}` refers to", data_path)


def _references(body: bytes, fields: Mapping[str, Raw]) -> Iterator[tuple[str, str]]:
    if not fields and body.lstrip().startswith(b"{"):
        parse_any_number(body)  # raises, since a vendor might parse what we could not
    for name, data_path in _TOP_LEVEL_REFERENCES.items():
        if name in fields and parse_any_number(fields[name]):
            yield name, data_path
    for item in read_field(fields, "input", list[_Item | str]) or ():
        if isinstance(item, _Item) and (
            item.type == "item_reference" or (item.id and not (item.role or item.type))
        ):
            yield "input", "responses"
    if any(
        b'"%b"' % name.encode() in body for name in _NESTED_REFERENCES
    ) or _ESCAPED_LETTER.search(body):
        yield from _nested_references({name: parse_any_number(raw) for name, raw in fields.items()})


def _nested_references(value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, list):
        for item in value:
            yield from _nested_references(item)
    elif isinstance(value, dict) and value.get("type") != "tool_use":
        for name, member in value.items():
            if name in _NESTED_REFERENCES and member and not isinstance(member, dict):
                yield name, _NESTED_REFERENCES[name]
            elif name not in _APP_DEFINED_FIELDS:
                yield from _nested_references(member)


def _path_not_allowed(app: App, what: str, data_path: str) -> ApiError:
    message = (
        f"{what} data stored at the vendor, which all apps share under the proxy's key. "
        f"An operator can allow it by adding `{data_path}*` to apps.{app.name}.paths."
    )
    return ApiError(403, "path_not_allowed", message)
