"""Tells which task a request belongs to."""

from typing import NamedTuple

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.records import encode, store_key
from tokenweir_policies.templates.identity import tool_definitions
from tokenweir_policies.templates.wording import Wording


class Found(NamedTuple):
    id: str
    opening: list[int]
    """What the conversation's first request added to the template."""


async def find_task(context: PolicyContext, scene: str, opening: list[int] | None) -> Found | None:
    """`opening` is from an earlier turn, if any. None if nothing in the request recurs."""
    prompt, options = context.original, context.original.options
    form = repr((prompt.model, scene, options.effort, context.expects_json, options.schema))
    app = context.request_info.app.encode()
    kind = store_key(app, b"task", form.encode(), tool_definitions(prompt))
    wording = Wording(await context.store.get_latest(kind))
    instructions = wording.of_instructions(prompt)
    if opening is None:
        opening = wording.of_opening(prompt, instructions)
        context.store.put(kind, wording.with_this_request())
    if opening is None:
        return None
    has_a_form = not instructions and (prompt.preamble.tools or options.schema)
    if not (any(instructions) or any(opening) or has_a_form):
        return None
    return Found(store_key(kind, encode((instructions, opening))).hex()[:10], opening)
