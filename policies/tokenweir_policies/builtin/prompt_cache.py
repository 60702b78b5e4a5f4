"""Places cache markers for vendors that cache nothing without them.

A marked prefix costs more than a plain one the first time, so a marker goes only where there is
evidence that the prefix will come again: a conversation that is growing faster than the cache
expires, or a prefix seen before.
"""

import msgspec

from tokenweir_policies.core.conversation import Conversation, Message, starts_group
from tokenweir_policies.core.policy import Decision, Policy, PolicyContext, PolicySettings
from tokenweir_policies.core.records import prefix_digests, store_key

# The vendor's tokenizer may count more than ours, and a marker on too short a prefix is ignored.
_COUNTING_MARGIN = 0.75


class PromptCacheSettings(PolicySettings):
    single_use: bool = False
    """The app never repeats a prompt prefix, so avoid the vendor's charge for cache writes."""


class State(msgspec.Struct, frozen=True):
    pauses: int
    """Turns in a row that came after the vendor's cache had expired."""


_decode_state = msgspec.msgpack.Decoder(State).decode


class PromptCache(Policy[PromptCacheSettings]):
    name = "prompt_cache"
    purpose = "places cache markers, on upstreams with prompt_cache: markers"
    settings_type = PromptCacheSettings
    controls_cache = True

    async def on_request(self, context: PolicyContext) -> Decision | None:
        prompt, model_info = context.prompt, context.model_info
        if self.settings.single_use:
            return _skip_cache(context)
        if (
            model_info.cache.mode != "markers"
            or not model_info.rewards_reuse
            or context.diverted_by
        ):
            return None
        min_tokens = model_info.cache.min_tokens * _COUNTING_MARGIN
        if prompt.tokens < min_tokens:
            return None
        if context.original.has_markers:
            return Decision(prompt, "the client places its own markers")

        last = context.previous_state(self.name)
        state = State(0 if context.is_warm else 1 + (_decode_state(last).pauses if last else 0))
        if context.inherited is None:
            will_continue, state = _is_first_tool_round(prompt), State(0)
        else:
            will_continue = context.inherited.setup_hash == context.setup_hash and state.pauses < 2
        if will_continue:
            ends, reason = _conversation_ends(context), "the conversation is growing"
        else:
            ends, reason = await _ends_seen_before(context), "this prefix was seen before"
        messages = list(prompt.messages)
        first = 0 if not messages[0].is_field or await _may_move_instructions(context) else 1
        ends = {end for end in ends if prompt.tokens_before(end) >= min_tokens}
        marked = [_mark(prompt, messages, first, end) for end in ends]
        if not any(marked):
            return Decision(prompt, "nothing shows yet that this prefix will be reused", state)
        return Decision(prompt.with_messages(messages), reason, state)


def _skip_cache(context: PolicyContext) -> Decision | None:
    prompt, (mode, min_tokens, _, can_be_skipped) = context.prompt, context.model_info.cache
    if mode != "automatic" or not can_be_skipped or context.diverted_by or prompt.has_markers:
        return None
    if prompt.tokens < min_tokens * _COUNTING_MARGIN:
        return None
    return Decision(prompt.with_options(skips_cache=True), "skipped the charge for a cache write")


def _is_first_tool_round(prompt: Conversation) -> bool:
    """True for an agent whose first request was too short to leave a record."""
    results = prompt.messages[prompt.opening_end + 1 :]
    return bool(results) and all(message.role == "tool" for message in results)


def _conversation_ends(context: PolicyContext) -> set[int]:
    """Marker positions for a growing conversation. Vendors allow at most four."""
    prompt = context.prompt
    return {
        prompt.instructions_end,  # shared with other conversations
        prompt.opening_end,  # outlives a checkpoint
        _previous_request_end(context),  # vendors look back only 20 blocks from a marker
        len(prompt.messages),
    }


def _previous_request_end(context: PolicyContext) -> int:
    messages = context.prompt.messages
    added = len(context.original.messages) - context.inherited.length if context.inherited else 0
    return max(0, len(messages) - added)


async def _ends_seen_before(context: PolicyContext) -> set[int]:
    """The ends of the instructions, few-shot prefix and whole prompt, if recently sent.

    A closing system message that the client drops again hides a conversation from the records. If
    the last turn's prompt was seen up to that message, this turn's is marked up to it too.
    """
    prompt, length = context.prompt, len(context.prompt.messages)
    last_turn_end, turn_end = _ends_without_closing_note(prompt)
    ends = sorted({prompt.instructions_end, last_turn_end, turn_end or length - 1, length} - {0})
    keys = [
        store_key(context.scope, b"seen", context.setup_hash, prefix_digests(prompt, e))
        for e in ends
    ]
    seen = await context.store.get_many(keys)
    for key in keys:
        context.store.put(key, b"1", context.model_info.cache.lifetime_seconds)
    found = {end for end, is_seen in zip(ends, seen, strict=True) if is_seen}
    return found | {turn_end} if last_turn_end in found else found


def _ends_without_closing_note(prompt: Conversation) -> tuple[int, int]:
    """Where the last turn's prompt and this one's end. Zeros unless a system message closes it."""
    messages, start = prompt.messages, prompt.instructions_end
    end = len(messages)
    while end > start and messages[end - 1].role == "system":
        end -= 1
    if end == len(messages):
        return 0, 0
    replies = (at for at in range(end - 1, start, -1) if messages[at].role == "assistant")
    return next((at for at in replies if starts_group(messages, at)), 0), end


async def _may_move_instructions(context: PolicyContext) -> bool:
    """Instructions moved into a message would stay in a history that the vendor stores, so move
    them only for an app that resends its own history."""
    options, key = (
        context.original.options,
        store_key(context.scope, b"resends", context.setup_hash),
    )
    if options.has_hidden_history:
        return False
    if context.is_growing:
        context.store.put(key, b"1", context.model_info.cache.lifetime_seconds)
    return (
        not options.is_stored
        or context.is_growing
        or bool((await context.store.get_many([key]))[0])
    )


def _mark(prompt: Conversation, messages: list[Message], first: int, end: int) -> bool:
    """Marks the last message before `end` that can carry a marker."""
    for index in range(end - 1, first - 1, -1):
        if messages[index].has_marker:
            return True
        if marked := prompt.dialect.mark_for_cache(messages[index]):
            messages[index] = marked
            return True
    return False
