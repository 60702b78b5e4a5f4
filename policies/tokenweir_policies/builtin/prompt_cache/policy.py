"""Tells the vendor to cache what will be read again, and only that."""

import functools

import msgspec

from tokenweir_policies.builtin.prompt_cache import bets
from tokenweir_policies.builtin.prompt_cache.learning import NAME, learn
from tokenweir_policies.builtin.prompt_cache.marking import mark
from tokenweir_policies.builtin.prompt_cache.odds import NEW_END, Odds
from tokenweir_policies.builtin.prompt_cache.sightings import (
    Place,
    find_places,
    record_sightings,
)
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.decision import Decision
from tokenweir_policies.core.policy import Policy
from tokenweir_policies.core.records import store_key
from tokenweir_policies.core.settings import PolicySettings
from tokenweir_policies.templates.identity import LEARNING_SECONDS, learning_keys
from tokenweir_policies.templates.scores import read_score, score_keys

# What a declined write may yet cost fades as winnings do, since most such prompts never return.
_RISK_KEPT = 0.99


class PromptCacheSettings(PolicySettings):
    single_use: bool = False
    """The app never repeats a prompt prefix, so avoid the vendor's charge for cache writes from
    the first request on."""


class State(msgspec.Struct, frozen=True, omit_defaults=True):
    cuts: dict[bytes, tuple[int, ...]] = {}
    written_tokens: int | None = None
    """Set if the vendor was told to write no more than this."""


_decode_state = msgspec.msgpack.Decoder(State).decode


class PromptCache(Policy[PromptCacheSettings]):
    name = NAME
    purpose = "marks what will be read again, for vendors that take markers or breakpoints"
    settings_type = PromptCacheSettings
    controls_cache = places_markers = True

    async def on_request(self, context: PolicyContext) -> Decision | None:
        prompt, model = context.prompt, context.model_info
        if context.diverted_by or prompt.tokens < model.cache.min_counted_tokens:
            return None
        if self.settings.single_use:
            return _skip_cache(context)
        takes_marks = model.cache.mode == "markers" or model.cache.takes_breakpoints
        if not (takes_marks and model.rewards_reuse and context.template):
            return None
        if context.original.has_markers:
            kept = await self.reapply(context) if prompt.is_signed else None
            return kept or Decision(prompt, "the client places its own markers")
        if model.cache.takes_breakpoints and context.original.options.has_hidden_history:
            return None
        return await _decide(context)

    async def reapply(self, context: PolicyContext) -> Decision | None:
        """A signature may bind how the text before it was divided."""
        if not (cuts := _state(context).cuts):
            return None
        prompt, _ = mark(context.prompt, [], cuts, as_breakpoints=False)
        return Decision(prompt, "keeps its parts", State(cuts))


async def _decide(context: PolicyContext) -> Decision:
    cache, last_turn = context.model_info.cache, _state(context)
    odds_keys = learning_keys(context, b"odds")
    own, common, *_ = await context.read_once(odds_keys + score_keys(context, NAME))
    odds, score = Odds.read(own or common), await read_score(context, NAME)
    found, cuts = await find_places(context, last_turn.cuts)
    places = [place for place in found if place.prefix.tokens >= cache.min_counted_tokens]
    _credit(context, odds, places)
    if cache.takes_breakpoints:
        # Where the vendor matches any prefix, reuse within a line would go unseen.
        may_decline = not context.matches_any_prefix
        may_decline = may_decline and not await context.may_be_continued_by_id()
        plan = bets.plan_breakpoints(context, places, odds, score, may_decline=may_decline)
    else:
        plan = bets.plan_markers(context, places, odds, score)
    wanted = [place.prefix for place in plan.places]
    cuts = cuts if wanted else last_turn.cuts
    first = int(context.prompt.messages[0].is_field and not await _may_move_instructions(context))
    prompt, placed = mark(
        context.prompt, wanted, cuts, as_breakpoints=cache.takes_breakpoints, first=first
    )
    written_tokens = None
    if plan.declines and placed == wanted:
        prompt = prompt.with_options(skips_cache=True)
        written_tokens = placed[-1].tokens if placed else 0
        odds.declined = odds.declined * _RISK_KEPT + plan.risk
    _offer(context, odds, places)
    context.store.put(odds_keys[0], odds.packed(), LEARNING_SECONDS)
    writes_all = cache.takes_breakpoints and written_tokens is None
    whole = [place.prefix for place in found if writes_all and place.prefix.ends_message]
    record_sightings(context, found, cuts, [*placed, *whole])
    sent_before = [place for place in places if place.last.count and place.prefix.ends_message]
    known = max((place.prefix.tokens for place in places if place.last.is_written), default=0)
    was_held = any(place.is_held for place in plan.places)
    return Decision(
        prompt,
        plan.reason if placed == wanted or placed else "the prompt has no place for a marker",
        State(cuts, written_tokens),
        reused_tokens=last_turn.written_tokens if context.is_warm else None,
        on_bill=functools.partial(learn, context, placed, was_held, known),
        forgone_tokens=max(
            (p.prefix.tokens for p in sent_before if not p.last.is_written), default=0
        ),
    )


def _credit(context: PolicyContext, odds: Odds, places: list[Place]) -> None:
    if not odds.kinds and context.inherited and context.is_growing and context.is_warm:
        # The odds were lost in a restart, and this conversation has outlived them.
        odds.credit(NEW_END, context.inherited.sent_tokens)
    for place in places:
        if place.last.kind:
            odds.credit(place.last.kind, place.last.tokens)


def _offer(context: PolicyContext, odds: Odds, places: list[Place]) -> None:
    needed = bets.chance_needed(context.model_info)
    for place in places:
        odds.offer(place.kind, place.tokens, needed, context.now)


def _state(context: PolicyContext) -> State:
    stored = context.previous_state(NAME)
    return _decode_state(stored) if stored else State()


def _skip_cache(context: PolicyContext) -> Decision | None:
    prompt, cache = context.prompt, context.model_info.cache
    if cache.mode != "automatic" or not cache.can_be_skipped or prompt.has_markers:
        return None
    return Decision(prompt.with_options(skips_cache=True), "skipped the charge for a cache write")


async def _may_move_instructions(context: PolicyContext) -> bool:
    """Instructions moved into a message would stay in a history that the vendor stores, so move
    them only for an app that resends its own history."""
    options, key = context.original.options, store_key(context.template, b"resends")
    if options.has_hidden_history or not options.is_stored:
        return not options.has_hidden_history
    if context.model_info.cache.takes_breakpoints:
        return False
    if context.is_growing:
        context.store.touch(key, context.cache_seconds)
    return context.is_growing or any(await context.read_once([key]))
