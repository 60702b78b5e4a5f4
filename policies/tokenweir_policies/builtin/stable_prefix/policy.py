"""Gives an app back the cache that it defeats, by sending what changes after what does not."""

import dataclasses

import msgspec

from tokenweir_policies.builtin.stable_prefix import changing_lines, clocks, tool_order
from tokenweir_policies.builtin.stable_prefix.clocks import Reading
from tokenweir_policies.builtin.stable_prefix.moving import Destination, Piece, move
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.decision import Decision
from tokenweir_policies.core.policy import Policy
from tokenweir_policies.core.settings import PolicySettings

_NAME = "stable_prefix"


class StablePrefixSettings(PolicySettings):
    move_changing_lines: bool = False
    """Moves any short line that varies, such as a customer's name, to the end of the instructions.
    Where the vendor takes no later system message, a clock closes the prompt as user text."""


class Layout(msgspec.Struct, omit_defaults=True):
    """How a conversation's prompts are arranged. It holds hashes and numbers, and no text."""

    tools: bytes = b""
    clocks: dict[int, Destination] = {}
    """By the hash of the line's form."""
    lines: list[int] = []
    """The numbers of other lines that go to the end of the instructions."""
    readings: dict[int, Reading] = {}
    repeats_closing: bool = True
    """Every signature so far was made under the same instructions, and so may bind their note."""


_decode_layout = msgspec.msgpack.Decoder(Layout).decode


class StablePrefix(Policy[StablePrefixSettings]):
    name = _NAME
    purpose = (
        "keeps tools in one order and moves a clock back, where they defeat the vendor's cache"
    )
    settings_type = StablePrefixSettings
    controls_cache = True

    async def on_request(self, context: PolicyContext) -> Decision | None:
        prompt, model = context.prompt, context.model_info
        if prompt.tokens < model.cache.min_counted_tokens or not model.rewards_reuse:
            return None
        order, dated = tool_order.order_of(prompt), clocks.dated_lines(prompt)
        moves_lines = self.settings.move_changing_lines and prompt.instructions_end
        if not (order or dated or moves_lines) or not context.template:
            return None
        if prompt.is_signed:
            return await self.reapply(context)
        if prompt.has_markers:
            return Decision(prompt, "the client places its own markers")
        if await context.may_be_continued_by_id():
            return Decision(prompt, "the app continues from the history that the vendor stores")
        layout = _inherited_layout(context) or Layout()
        layout.repeats_closing = True
        # A new layout costs one miss, so a conversation takes it on when it has a miss anyway.
        may_change = not (context.keeps_setup and (context.is_recent or context.is_kept_warm))
        if order and not tool_order.is_same_set(order, layout.tools):
            layout.tools = await tool_order.first_order(context, order) if may_change else order
        if dated:
            evidence, layout.readings = await clocks.watch(context, dated, layout.readings)
            for form in dated if may_change else ():
                if form in evidence and evidence[form].is_clock:
                    layout.clocks[form] = self._destination(context, evidence[form])
        if moves_lines and may_change:
            layout.lines = await changing_lines.find_changing(
                context, changing_lines.lines_of(prompt)
            )
        return _arrange(context, layout)

    async def reapply(self, context: PolicyContext) -> Decision | None:
        layout = _inherited_layout(context)
        if layout is None:
            return None
        layout.repeats_closing &= context.keeps_setup
        return _arrange(context, layout)

    def _destination(self, context: PolicyContext, evidence: clocks.Evidence) -> Destination:
        if not evidence.changes_each_turn:
            return "instructions"
        if context.model_info.traits.takes_later_system:
            return "system"
        return "user" if self.settings.move_changing_lines else "instructions"


def _inherited_layout(context: PolicyContext) -> Layout | None:
    stored = context.previous_state(_NAME)
    return _decode_layout(stored) if stored else None


def _arrange(context: PolicyContext, layout: Layout) -> Decision:
    given, done = context.prompt, []
    prompt, intact_tokens = move(given, _to_move(context, layout))
    if prompt.closing and layout.repeats_closing and prompt.is_signed:
        prompt = dataclasses.replace(prompt, repeats_closing=True)
    if prompt is not given:
        done.append("moved what changes in the instructions back")
    ordered = tool_order.in_order(prompt, tool_order.order_of(prompt), layout.tools)
    if ordered is not prompt:
        intact_tokens = 0
        done.append("put the tools in the order first seen")
    if not done and context.is_warm and not context.keeps_setup:
        # Going direct would have missed, so the saving is this policy's though nothing moves.
        reason, reused = "the last request was put in this order", context.reused_tokens
        return Decision(given, reason, layout, reused, repairs_from=0)
    if not done:
        return Decision(given, "nothing has been seen to defeat the cache", layout)
    return Decision(ordered, "; ".join(done), layout, repairs_from=intact_tokens)


def _to_move(context: PolicyContext, layout: Layout) -> dict[Piece, Destination]:
    prompt, moved = context.prompt, dict[Piece, Destination]()
    dated = clocks.dated_lines(prompt) if layout.clocks else {}
    # Nothing may follow a reply that the request begins. And a note that the vendor stores would
    # go stale, unless this very conversation is known to resend its history.
    may_close = prompt.messages[-1].role != "assistant"
    may_close = may_close and (context.is_growing or not prompt.options.is_stored)
    for form, destination in layout.clocks.items():
        if form in dated and moved.get(dated[form].piece, "instructions") == "instructions":
            moved[dated[form].piece] = destination if may_close else "instructions"
    lines, times = changing_lines.lines_of(prompt) if layout.lines else [], list(moved)
    for line in (lines[number] for number in layout.lines if number < len(lines)):
        inside = [
            t for t in times if t.message == line.message and line.start <= t.start < line.end
        ]
        if not inside and (piece := changing_lines.to_move(prompt, line)):
            moved[piece] = "instructions"
    return moved
