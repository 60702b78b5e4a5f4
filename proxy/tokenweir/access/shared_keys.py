"""Restricts access to data stored at the vendor, which all apps share under the proxy's key."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Raw

from tokenweir.access.callers import App
from tokenweir.apis.raw_json import JSON_ERRORS, read_field
from tokenweir.apis.requests import USUAL_FIELDS
from tokenweir.apis.values import parse_any_number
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
    "thread": "threads",
}
_NESTED_REFERENCES = {
    "container": "containers",
    "cached_content": "cachedContents",
    "previous_response_id": "responses",
    "previous_message_id": "threads",
}
# Vendors keep adding kinds of stored data, so any other id counts as a reference too. These are
# known to be labels, or to point within the request.
_HARMLESS_IDS = (
    "call_id tool_call_id tool_use_id tool_id caller_id approval_request_id connector_id tab_id "
    "download_id continuation_id user_id session_id request_id trace_id turn_id chat_id".split()
)
_ID = re.compile(r"(.+)_ids?")
_NOT_HARMLESS = b"".join(b'(?<!"%b)' % name.encode() for name in _HARMLESS_IDS)
# Only a field that shows one of these is parsed. The last finds a name spelt with escapes.
_SIGNS_OF_A_REFERENCE = (
    re.compile(rb'_id%bs?"\s*:\s*["\[\d]' % _NOT_HARMLESS),
    *(re.compile(b'"%b"' % name.encode()) for name in _NESTED_REFERENCES if "_id" not in name),
    re.compile(rb"\\u00[5-7]"),
)
_APP_DEFINED_FIELDS = frozenset(
    "metadata client_metadata parameters input_schema output_schema schema json_schema guided_json "
    "structured_outputs input_examples arguments headers chat_template_kwargs".split()
)
# These name an earlier reply only to learn why the cache missed.
_DIAGNOSTIC_FIELDS = ("diagnostics", "prompt_cache_options")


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
    for name, raw in fields.items():
        if name in _APP_DEFINED_FIELDS or name in _DIAGNOSTIC_FIELDS:
            continue
        is_unknown = name not in USUAL_FIELDS and name not in _TOP_LEVEL_REFERENCES
        if is_unknown and "id" in (read_field(fields, name, dict[str, Raw]) or ()):
            yield name, f"{name}s"
        if is_unknown or any(sign.search(raw) for sign in _SIGNS_OF_A_REFERENCE):
            yield from _nested_references({name: parse_any_number(raw)})


def _nested_references(value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, list):
        for item in value:
            yield from _nested_references(item)
    elif isinstance(value, dict) and not str(value.get("type")).endswith("tool_use"):
        for name, member in value.items():
            if member and not isinstance(member, dict) and (data_path := _data_path(name)):
                yield name, data_path
            elif name not in _APP_DEFINED_FIELDS:
                yield from _nested_references(member)


def _data_path(name: str) -> str | None:
    """Where the data is that a field of this name refers to: `files` for `file_id`."""
    if name in _NESTED_REFERENCES:
        return _NESTED_REFERENCES[name]
    named = _ID.fullmatch(name)
    return f"{named[1]}s" if named and name not in _HARMLESS_IDS else None


def _path_not_allowed(app: App, what: str, data_path: str) -> ApiError:
    message = (
        f"{what} data stored at the vendor, which all apps share under the proxy's key. "
        f"An operator can allow it by adding `{data_path}*` to apps.{app.name}.paths."
    )
    return ApiError(403, "path_not_allowed", message)
