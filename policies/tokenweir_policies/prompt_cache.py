"""Places cache markers for vendors that cache nothing without them.

A marked prefix costs more than a plain one the first time, so a marker goes only where there is
evidence that the prefix will come again: a conversation that is growing faster than the cache
expires, or a prefix seen before.
"""

import msgspec

from tokenweir_policies.contract import Change, Policy, PolicySettings, Turn
from tokenweir_policies.conversation import Conversation, Message
from tokenweir_policies.records import prefix_digests, store_key

# The vendor's tokenizer may count more than ours, and it ignores a marker that comes too early.
_COUNTING_MARGIN = 0.75


class PromptCacheSettings(PolicySettings):
    single_use: bool = False
    """No prompt of this app comes twice, so none is worth the charge for caching it."""


class Note(msgspec.Struct, frozen=True):
    pauses: int
    """Turns in a row that came after the vendor's cache had expired."""


_decode_note = msgspec.msgpack.Decoder(Note).decode


class PromptCache(Policy[PromptCacheSettings]):
    name = "prompt_cache"
    purpose = "places cache markers, on upstreams with prompt_cache: markers"
    settings_type = PromptCacheSettings

    async def on_request(self, turn: Turn) -> Change | None:
        prompt, tariff = turn.prompt, turn.tariff
        if self.settings.single_use:
            return _skip_cache(turn)
        if tariff.cache.mode != "markers" or not tariff.rewards_reuse or turn.diverted_by:
            return None
        min_tokens = tariff.cache.min_tokens * _COUNTING_MARGIN
        if prompt.tokens < min_tokens:
            return None
        if turn.original.has_markers:
            return Change(prompt, "the client places its own markers")

        last = turn.note(self.name)
        note = Note(0 if turn.is_warm else 1 + (_decode_note(last).pauses if last else 0))
        if turn.inherited is None:
            will_continue, note = _is_first_tool_round(prompt), Note(0)
        else:
            will_continue = turn.inherited.context == turn.context and note.pauses < 2
        if will_continue:
            ends, reason = _conversation_ends(turn), "the conversation is growing"
        else:
            ends, reason = await _ends_seen_before(turn), "this prefix was seen before"
        messages = list(prompt.messages)
        first = 0 if not messages[0].is_field or await _may_move_instructions(turn) else 1
        ends = {end for end in ends if prompt.tokens_before(end) >= min_tokens}
        marked = [_mark(prompt, messages, first, end) for end in ends]
        if not any(marked):
            return Change(prompt, "nothing shows yet that this prefix will be reused", note)
        return Change(prompt.with_messages(messages), reason, note)


def _skip_cache(turn: Turn) -> Change | None:
    prompt, (mode, min_tokens, _, can_be_skipped) = turn.prompt, turn.tariff.cache
    if mode != "automatic" or not can_be_skipped or turn.diverted_by or prompt.has_markers:
        return None
    if prompt.tokens < min_tokens * _COUNTING_MARGIN:
        return None
    return Change(prompt.with_options(skips_cache=True), "skipped the charge for a cache write")


def _is_first_tool_round(prompt: Conversation) -> bool:
    """An agent whose opening was too short to leave a record."""
    results = prompt.messages[prompt.opening_end + 1 :]
    return bool(results) and all(message.role == "tool" for message in results)


def _conversation_ends(turn: Turn) -> set[int]:
    """Four at most, which is what vendors allow."""
    prompt = turn.prompt
    return {
        prompt.instructions_end,  # shared with other conversations
        prompt.opening_end,  # outlives a checkpoint
        _previous_request_end(turn),  # vendors look back only 20 blocks from a marker
        len(prompt.messages),
    }


def _previous_request_end(turn: Turn) -> int:
    messages = turn.prompt.messages
    added = len(turn.original.messages) - turn.inherited.length if turn.inherited else 0
    return max(0, len(messages) - added)


async def _ends_seen_before(turn: Turn) -> set[int]:
    """Of the instructions, a few-shot prefix and the whole prompt, those sent a moment ago."""
    prompt = turn.prompt
    ends = sorted({prompt.instructions_end, len(prompt.messages) - 1, len(prompt.messages)} - {0})
    keys = [store_key(turn.scope, b"seen", turn.context, prefix_digests(prompt, e)) for e in ends]
    seen = await turn.store.get_many(keys)
    for key in keys:
        turn.store.put(key, b"1", turn.tariff.cache.lifetime_seconds)
    return {end for end, is_seen in zip(ends, seen, strict=True) if is_seen}


async def _may_move_instructions(turn: Turn) -> bool:
    """As a message they would stay in a history that the vendor keeps, so the app must be one that
    is seen to resend its own."""
    options, key = turn.original.options, store_key(turn.scope, b"resends", turn.context)
    if options.has_hidden_history:
        return False
    if turn.is_growing:
        turn.store.put(key, b"1", turn.tariff.cache.lifetime_seconds)
    return options.is_unstored or turn.is_growing or bool((await turn.store.get_many([key]))[0])


def _mark(prompt: Conversation, messages: list[Message], first: int, end: int) -> bool:
    """Marks the last message before `end` that can carry a marker."""
    for index in range(end - 1, first - 1, -1):
        if messages[index].has_marker:
            return True
        if marked := prompt.dialect.mark_for_cache(messages[index]):
            messages[index] = marked
            return True
    return False
