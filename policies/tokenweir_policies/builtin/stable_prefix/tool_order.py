"""Sends the same tools in the order in which they were first seen."""

from array import array
from collections import defaultdict
from zlib import crc32

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Conversation
from tokenweir_policies.core.records import store_key
from tokenweir_policies.templates.identity import LEARNING_SECONDS, tool_names


def order_of(prompt: Conversation) -> bytes:
    """A hash of each tool's name. Empty if there is nothing to put in order."""
    tools = prompt.preamble.tools
    if len(tools) < 2 or prompt.options.has_inline_tools:
        return b""
    return array("I", [crc32(tool.name.encode()) for tool in tools]).tobytes()


async def first_order(context: PolicyContext, order: bytes) -> bytes:
    key = store_key(context.scope, b"tool order", tool_names(context.prompt))
    [first] = await context.read_once([key])
    context.store.put(key, first or order, LEARNING_SECONDS)
    return first or order


def is_same_set(first: bytes, second: bytes) -> bool:
    return sorted(array("I", first)) == sorted(array("I", second))


def in_order(prompt: Conversation, given: bytes, wanted: bytes) -> Conversation:
    if given == wanted or not is_same_set(given, wanted):
        return prompt
    positions = defaultdict[int, list[int]](list)
    for at, name in enumerate(array("I", given)):
        positions[name].append(at)
    order = [positions[name].pop(0) for name in array("I", wanted)]
    return prompt.dialect.order_tools(prompt, order)
