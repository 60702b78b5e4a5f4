"""Chooses how much of a prompt is worth writing to the cache, and where the markers go."""

from typing import NamedTuple

from tokenweir_policies.builtin.prompt_cache.odds import NEW_END, Odds
from tokenweir_policies.builtin.prompt_cache.sightings import (
    INSTRUCTIONS,
    LINES,
    OPENING,
    TOOLS,
    Place,
)
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.costs import ModelInfo
from tokenweir_policies.templates.scores import Score

_MAX_MARKERS = 4
_MIN_CHANCE = 0.2
# With winnings to spend, a new kind of prefix gets this many tries to show that it comes again.
_PATIENCE = 8


class Plan(NamedTuple):
    places: list[Place]
    reason: str
    declines: bool = False
    """A vendor that caches by itself is told to write nothing past the last of them."""
    risk: float = 0
    """What declining may yet cost, where the evidence for it is still young."""


def chance_needed(model: ModelInfo) -> float:
    """The chance of a later read at which a write breaks even."""
    price = model.price
    return max(_MIN_CHANCE, (price.cache_write - price.input) / (price.input - model.read_price))


def plan_markers(context: PolicyContext, places: list[Place], odds: Odds, score: Score) -> Plan:
    """For a vendor that caches nothing without a marker, so that each write is our bet."""
    model, held = context.model_info, _last_held(places)
    due = (model.price.input - model.read_price) * held.prefix.tokens if held else 0
    last = _last_worth_writing(context, places, odds, score) or held
    if last is None:
        return Plan([], "nothing shows yet that this prefix will be reused")
    # One early guess that was wrong says nothing against a kind that has since proved itself.
    is_excused = score.losses_in_a_row < 2 and odds.is_proven(last.kind)
    if last is not held and not (score.allows_a_bet(due) or is_excused):
        return Plan(_up_to(places, held, _MAX_MARKERS), "its earlier writes have not paid")
    return Plan(_up_to(places, last, _MAX_MARKERS), _reason(context, last))


def plan_breakpoints(
    context: PolicyContext, places: list[Place], odds: Odds, score: Score, *, may_decline: bool
) -> Plan:
    """For a vendor that writes every prompt whole. Breakpoints are free, and declining is the bet.

    It is made once a lifetime has passed without reuse, or sooner if winnings would cover a miss.
    """
    places, model = [place for place in places if place.role != TOOLS], context.model_info
    end = next((place for place in reversed(places) if place.role.startswith(NEW_END)), None)
    readable = _last_worth_writing(context, places, odds, score), _last_written(places)
    last = max(filter(None, readable), key=lambda place: place.prefix, default=None)
    is_worth_it = end is None or (last is not None and last.prefix >= end.prefix)
    if end and may_decline and not is_worth_it and odds.is_unused(end.kind, chance_needed(model)):
        tokens = context.prompt.tokens - (last.prefix.tokens if last else 0)
        is_proven = odds.unused_for(end.kind, context.now) > context.cache_seconds
        risk = 0 if is_proven else tokens * (model.price.input - model.read_price)
        if score.allows_a_bet() and (is_proven or score.gain >= odds.declined + risk):
            reason = "declined the charge for caching what is never sent again"
            return Plan(_up_to(places, last, _MAX_MARKERS), reason, True, risk)
    # The vendor finds a conversation's own earlier turns by itself.
    shared = [place for place in places if _is_shared(place) and place is not end]
    if last and last.role not in (INSTRUCTIONS, LINES) and not is_worth_it:
        shared.append(last)
    if not shared:
        return Plan([], "the vendor's own cache covers what is reused")
    return Plan(shared[1 - _MAX_MARKERS :], "this opening was seen before")


def _last_held(places: list[Place]) -> Place | None:
    return next((place for place in reversed(places) if place.is_held), None)


def _last_written(places: list[Place]) -> Place | None:
    return next((place for place in reversed(places) if place.last.is_written), None)


def _last_worth_writing(
    context: PolicyContext, places: list[Place], odds: Odds, score: Score
) -> Place | None:
    """None if nothing past what the vendor already holds is."""
    price, needed = context.model_info.price, chance_needed(context.model_info)
    for place in reversed(places):
        if place.is_held:
            break
        is_covered = score.gain > _PATIENCE * place.tokens * (price.cache_write - price.input)
        count, patience = place.last.count, _PATIENCE if is_covered else 1
        if odds.chance(place.kind, place.tokens, sightings=count, patience=patience) >= needed:
            return place
    return None


def _up_to(places: list[Place], last: Place | None, limit: int) -> list[Place]:
    """`last`, and the most useful places before it, whose markers add nothing to the charge."""
    if last is None:
        return []
    before = places[: places.index(last)]
    shared = [place for place in reversed(before) if _is_shared(place)]
    wanted = [
        last,
        # Vendors look back only 20 blocks from a marker.
        _last_written(before) or next((p for p in reversed(before) if _was_sent(p)), None),
        *shared[:1],
        *(place for place in reversed(before) if place.role in (INSTRUCTIONS, OPENING)),
        *shared[1:],
    ]
    if not any(map(_was_sent, before)):
        wanted += [place for place in before if place.role == TOOLS and place.last.count]
    chosen = list(dict.fromkeys(filter(None, wanted)))[:limit]
    return sorted(chosen, key=lambda place: place.prefix)


def _was_sent(place: Place) -> bool:
    return place.role != TOOLS and place.last.count > 0


def _is_shared(place: Place) -> bool:
    return place.role in (INSTRUCTIONS, LINES) and place.last.count > 0


def _reason(context: PolicyContext, last: Place) -> str:
    if last.last.count:
        return "the tools were seen before" if last.role == TOOLS else "this prefix was seen before"
    return "the conversation is growing" if context.is_growing else "such prompts come again"
