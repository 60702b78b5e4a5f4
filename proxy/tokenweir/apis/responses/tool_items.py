"""Input items that offer tools or change settings in the middle of a conversation."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from msgspec import Raw

from tokenweir.apis.message_content import MESSAGE_OVERHEAD_TOKENS
from tokenweir.apis.raw_json import encode, read_field, split_object
from tokenweir.apis.request_fields import read_tool, set_field
from tokenweir.apis.values import mapping, typed
from tokenweir_policies.core.conversation import Message
from tokenweir_policies.core.tokens import count_tokens

# Where each type of item lists tools.
TOOL_LISTS = {
    "additional_tools": ("tools",),
    "tool_search_output": ("tools",),
    "configuration_update": ("tools.add", "tools.replace"),
}


def read_tool_item(message: Message, item: dict[str, Any]) -> Message:
    """Adds the item's tools, effort and true size to a message read as an attachment."""
    listed = [raw for _, tools in _tool_lists(split_object(message.raw)) for raw in tools]
    reasoning = mapping(item.get("reasoning"))
    is_persistent = mapping(reasoning.get("experimental")).get("persistent")
    return dataclasses.replace(
        message,
        tokens=count_tokens(encode(item).decode()) + MESSAGE_OVERHEAD_TOKENS,
        tools=tuple(map(read_tool, listed)),
        # Reasoning that may last for hours is above every ceiling.
        effort="persistent" if is_persistent else typed(reasoning.get("effort"), str),
    )


def with_only(message: Message, names: Collection[str]) -> bytes:
    """The item stays even if it is left empty, since policies remember turns by their index."""
    fields = split_object(message.raw)
    for path, tools in list(_tool_lists(fields)):
        set_field(fields, path, Raw(encode([raw for raw in tools if read_tool(raw).name in names])))
    return encode(fields)


def _tool_lists(fields: Mapping[str, Raw]) -> Iterator[tuple[str, list[Raw]]]:
    for path in TOOL_LISTS[read_field(fields, "type", str) or ""]:
        outer, _, name = path.rpartition(".")
        holder = read_field(fields, outer, dict[str, Raw]) or {} if outer else fields
        if tools := read_field(holder, name, list[Raw]):
            yield path, tools
