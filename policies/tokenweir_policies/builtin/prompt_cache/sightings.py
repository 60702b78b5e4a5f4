"""Lists the prefixes of a prompt that could be cached, with what is known of each."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import msgspec

from tokenweir_policies.builtin.prompt_cache.odds import NEW_END
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Conversation, starts_group
from tokenweir_policies.core.records import earlier_ends, encode
from tokenweir_policies.templates.lines import find_forks
from tokenweir_policies.templates.prefixes import (
    Prefix,
    prefix_within,
    shared_lengths,
    turn_end,
    whole_prefixes,
)

Cuts = dict[bytes, tuple[int, ...]]
"""Where messages are divided, by their digests."""

TOOLS, INSTRUCTIONS, OPENING, LINES, HISTORY = (
    "tools",
    "instructions",
    "opening",
    "lines",
    "history",
)
# Past these, one more sighting or turn says nothing new about the odds.
_MAX_SIGHTINGS, _MAX_TURNS = 3, 4
_MAX_CUT_MESSAGES, _MAX_CUTS = 4, 2


class Sighting(msgspec.Struct, frozen=True, array_like=True):
    """The last time that a prefix was sent, within the cache's lifetime."""

    count: int = 0
    kind: str = ""
    """What the odds counted it as, until it comes again."""
    tokens: int = 0
    is_written: bool = False
    """The vendor has been asked to cache it, by a marker or by its own default."""
    cuts: tuple[int, ...] = ()
    """Where its last message was divided. A vendor may take another division for another text."""


_decode = msgspec.msgpack.Decoder(Sighting).decode


@dataclass(slots=True, eq=False)
class Place:
    """A place where a marker could go."""

    prefix: Prefix
    role: str
    last: Sighting
    is_held: bool
    """The vendor has reported that it cached this prefix."""
    is_later_turn: bool
    tokens: int = 0
    """Its length beyond the last prefix that has been sent more often."""

    @property
    def kind(self) -> str:
        if count := self.last.count:
            return f"seen {min(count, _MAX_SIGHTINGS)} {self.role}"
        # Instructions that change in mid-conversation may last less long than the first ones.
        is_changed = self.is_later_turn and self.role in (INSTRUCTIONS, OPENING)
        return f"changed {self.role}" if is_changed else self.role


def held_key(prefix: Prefix) -> bytes:
    return prefix.key + b"held"


async def find_places(context: PolicyContext, earlier_cuts: Cuts) -> tuple[list[Place], Cuts]:
    """The places, shortest first, and where messages must be divided to reach them."""
    prompt = context.prompt
    roles, scope = _roles(prompt), context.scope + b"sent"
    prefixes = whole_prefixes(scope, prompt, roles)
    places = await _look_up(context, {each: roles[each.message + 1] for each in prefixes})
    cuts = dict(earlier_cuts)
    new_keys = set[bytes]()
    if not prompt.is_signed:
        for place in places[1:]:
            if place.last.cuts:
                cuts.setdefault(prompt.messages[place.prefix.message].digest, place.last.cuts)
        if len(cuts) < _MAX_CUT_MESSAGES:
            new_keys = await _cut_first_new_message(context, places, cuts)
    if cuts:
        cut_at = {at: cuts[m.digest] for at, m in enumerate(prompt.messages) if m.digest in cuts}
        cuts = {prompt.messages[at].digest: offsets for at, offsets in cut_at.items()}
        within = {
            prefix_within(before, prompt, offset): LINES
            for before in whole_prefixes(scope, prompt, islice(cut_at, _MAX_CUT_MESSAGES))
            for offset in cut_at[before.message + 1]
        }
        places = sorted(places + await _look_up(context, within), key=lambda place: place.prefix)
    for at, place in enumerate(places):
        # The conversation's record outlives a restart, and sightings may not.
        is_own_turn = place.prefix.tokens <= context.reused_tokens
        if (is_own_turn or place.prefix.key in new_keys) and not place.last.count:
            place.last = Sighting(
                count=1, is_written=is_own_turn and context.model_info.cache.takes_breakpoints
            )
        place.is_held |= is_own_turn and context.is_kept_warm
        commoner = (p for p in reversed(places[:at]) if p.last.count > place.last.count)
        place.tokens = place.prefix.tokens - next((p.prefix.tokens for p in commoner), 0)
    return places, cuts


def record_sightings(
    context: PolicyContext, places: list[Place], cuts: Cuts, written: Collection[Prefix]
) -> None:
    messages = context.prompt.messages
    for place in places:
        prefix = place.prefix
        is_whole = prefix.ends_message and prefix.message >= 0
        divided = cuts.get(messages[prefix.message].digest, ()) if is_whole else ()
        is_written = place.last.is_written or prefix in written
        sighting = Sighting(place.last.count + 1, place.kind, place.tokens, is_written, divided)
        context.store.put(prefix.key, encode(sighting), context.cache_seconds)


async def was_sent_since(context: PolicyContext, prefixes: Sequence[Prefix]) -> bool:
    """Whether another request has sent one of these after this request did."""
    keys = [prefix.key for prefix in prefixes]
    pairs = zip(await context.read_once(keys), await context.store.get_many(keys), strict=True)
    counts = ([_decode(each).count if each else 0 for each in pair] for pair in pairs)
    # A newly found prefix is counted once for the request that it was found in.
    return any(now > max(1, before) + 1 for before, now in counts)


def _roles(prompt: Conversation) -> dict[int, str]:
    """What each prefix is, by its number of messages."""
    messages, end, earlier = prompt.messages, turn_end(prompt), earlier_ends(prompt, 2)
    # Many apps put retrieved text in the newest message alone, so the one before it counts too.
    lengths = [*earlier, *(each - 1 for each in earlier[:1])]
    roles = dict.fromkeys(lengths, HISTORY) | dict.fromkeys(shared_lengths(prompt), INSTRUCTIONS)
    roles |= {prompt.opening_end: OPENING}
    replies = (at for at, m in enumerate(messages) if m.role == "assistant")
    turns = len(list(islice((at for at in replies if starts_group(messages, at)), _MAX_TURNS)))
    stage = f"{turns} {messages[end - 1].role}"
    if end - 1 > prompt.instructions_end:
        roles[end - 1] = f"all but last {stage}"
    return roles | {len(messages): "closed", end: f"{NEW_END} {stage}", 0: TOOLS}


async def _look_up(context: PolicyContext, roles: Mapping[Prefix, str]) -> list[Place]:
    found = await context.read_once([key for each in roles for key in (each.key, held_key(each))])
    return [
        Place(prefix, role, _decode(seen) if seen else Sighting(), bool(held), context.is_growing)
        for (prefix, role), seen, held in zip(roles.items(), found[::2], found[1::2], strict=True)
    ]


async def _cut_first_new_message(
    context: PolicyContext, places: list[Place], cuts: dict[bytes, tuple[int, ...]]
) -> set[bytes]:
    """Adds to `cuts`. Returns the keys of the prefixes that have just been found to recur."""
    prompt = context.prompt
    before = next((place for place in reversed(places) if place.last.count), places[0]).prefix
    message = next(islice(prompt.messages, before.message + 1, None), None)
    if message is None or message.role not in ("system", "user") or message.digest in cuts:
        return set()
    text = prompt.dialect.leading_text(message)
    forks = await find_forks(context, before.key + message.role.encode(), text)
    found = {
        prefix: fork
        for fork in forks
        if (message.has_attachment or text[fork.offset :].strip())
        and (prefix := prefix_within(before, prompt, fork.offset)).tokens
        >= context.model_info.cache.min_counted_tokens
    }
    if found:
        offsets = [prefix.offset for prefix in found]
        cuts[message.digest] = tuple(offsets[:1] + offsets[1:][1 - _MAX_CUTS :])
    return {prefix.key for prefix, fork in found.items() if fork.is_new}
