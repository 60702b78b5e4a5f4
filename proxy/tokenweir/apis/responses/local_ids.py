"""Replaces the ids of local answers, which the vendor does not know, with their text."""

from collections.abc import Mapping

from msgspec import Raw

from tokenweir.apis.raw_json import (
    JSON_ERRORS,
    encode,
    join_body,
    read_field,
    split_array,
    split_body,
    split_object,
)
from tokenweir.apis.responses.requests import input_items
from tokenweir.apis.values import parse
from tokenweir.http.errors import ApiError, bad_request
from tokenweir_policies.core.conversation import Conversation
from tokenweir_policies.core.records import store_key
from tokenweir_policies.core.store import Store

LOCAL = "_tw0"
_MARK, _PREVIOUS = LOCAL.encode(), "previous_response_id"


class LocalIds:
    def remember(self, request: Conversation, reply: bytes, store: Store, scope: bytes) -> None:
        if read_field(request.fields, "store", bool) is False:
            return
        whole = parse(reply)
        [message] = whole["output"]
        stored_message = encode({"role": "assistant", "content": message["content"][0]["text"]})
        store.put(_key(scope, message["id"]), stored_message)
        store.put(_key(scope, whole["id"]), _array([*input_items(request.fields), stored_message]))

    def remember_alias(self, known_as: str, real: str, store: Store, scope: bytes) -> None:
        """For a stream that began under one call's id, and that another call finished."""
        store.put(_key(scope, known_as), real.encode())

    async def resolve(self, body: bytes, store: Store, scope: bytes) -> bytes:
        if b'"previous_response_id"' in body:
            body = await _resolve_alias(body, store, scope)
        if _MARK not in body:
            return body
        fields, has_stand_ins = split_body(body)
        try:
            given = input_items(fields) if "input" in fields else []
            items = [await _resolve_item(item, store, scope) for item in given]
        except JSON_ERRORS:
            raise bad_request("`input` must be a text or an array of items.", "input") from None
        if (previous := _local_id(fields, _PREVIOUS)) is not None:
            [earlier] = await store.get_many([_key(scope, previous)])
            if earlier is None:
                message = "The previous response was not found. It may have expired."
                raise ApiError(400, "previous_response_not_found", message, _PREVIOUS)
            items[:0] = map(bytes, split_array(earlier))
            del fields[_PREVIOUS]
        if items == given:
            return body
        return join_body(fields | {"input": Raw(_array(items))}, has_stand_ins)


async def _resolve_alias(body: bytes, store: Store, scope: bytes) -> bytes:
    fields, has_stand_ins = split_body(body)
    if not (given := read_field(fields, _PREVIOUS, str)) or _local_id(fields, _PREVIOUS):
        return body
    [real] = await store.get_many([_key(scope, given)])
    return join_body({**fields, _PREVIOUS: real.decode()}, has_stand_ins) if real else body


async def _resolve_item(item: bytes, store: Store, scope: bytes) -> bytes:
    if _MARK not in item or (name := _local_id(fields := split_object(item), "id")) is None:
        return item
    if "content" in fields:
        return encode({key: fields[key] for key in fields if key not in ("id", "status")})
    [stored_message] = await store.get_many([_key(scope, name)])
    return stored_message or b""  # drop an expired local answer instead of failing the request


def _local_id(fields: Mapping[str, Raw], name: str) -> str | None:
    given = read_field(fields, name, str) or ""
    return given if given.startswith((f"resp{LOCAL}", f"msg{LOCAL}")) else None


def _key(scope: bytes, name: str) -> bytes:
    return store_key(scope, b"local", name.encode())


def _array(items: list[bytes]) -> bytes:
    return b"[%b]" % b",".join(filter(None, items))
