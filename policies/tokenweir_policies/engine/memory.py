"""What a request inherits from earlier ones, and what it leaves for later ones."""

from collections.abc import Awaitable, Callable, Mapping

import msgspec

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.costs import Usage, seconds_of
from tokenweir_policies.core.decision import Bill
from tokenweir_policies.core.records import (
    LOOKBACK_REPLIES,
    Record,
    decode_record,
    earlier_ends,
    encode,
    record_keys,
    setup_hash_of,
)
from tokenweir_policies.engine.registry import CONTROL_CACHE
from tokenweir_policies.templates.identity import candidate_template, confirm_template
from tokenweir_policies.templates.prefixes import shared_lengths, turn_end, whole_prefixes

Job = Callable[[], Awaitable[None]]

# A shorter request has nothing worth remembering, and costs no store access.
MIN_RECORDED_TOKENS = 128
_ANSWERED_SECONDS, _DAY = 3600, 86_400
# A cache that has lasted through one pause is taken to last through a somewhat longer one.
_LIFETIME_MARGIN = 1.5
_MOST_OF_IT = 0.9


async def inherit(context: PolicyContext, *, is_always_recorded: bool) -> None:
    original, cache = context.original, context.model_info.cache
    context.asked_lifetime = original.lifetime if cache.mode != "none" else ""
    context.cache_seconds = seconds_of(context.asked_lifetime) or cache.lifetime_seconds
    if original.options.has_hidden_history:
        context.store.touch(context.continues_by_id_key, _DAY)
    if original.tokens < MIN_RECORDED_TOKENS and not is_always_recorded:
        return
    keys, template = (
        record_keys(context.scope, original),
        candidate_template(context.scope, original),
    )
    context.key, context.setup_hash = keys[0], setup_hash_of(original)
    try:
        flags = _controlled_key(context), context.matches_any_prefix_key
        uses, lifetime, *rest = await context.read_once(
            [template, _lifetime_key(context), *flags, *keys]
        )
        stored = next(filter(None, rest[len(flags) :]), None)
        context.inherited = decode_record(stored) if stored else None
        context.template = confirm_template(context, template, uses)
        context.cache_seconds = max(context.cache_seconds, float(lifetime or 0))
        if context.inherited and context.inherited.may_be_kept and not context.is_recent:
            context.is_kept_warm = any(await context.read_once([context.kept_key]))
    except Exception as error:
        context.observer.failure("store", error)
    expect_reuse(context)


def expect_reuse(context: PolicyContext) -> None:
    last = context.inherited
    context.reused_tokens = last.sent_tokens if last and context.is_warm else 0


async def follow_direct_cache(context: PolicyContext) -> None:
    """Keeps track of what the vendor would hold if the app went direct, where that may differ."""
    cache, original = context.model_info.cache, context.original
    if is_controlled := not CONTROL_CACHE.isdisjoint(context.acted):
        context.store.touch(_controlled_key(context), _DAY)
    may_differ = is_controlled or bool(context.first_reads.get(_controlled_key(context)))
    may_differ = may_differ or cache.takes_breakpoints
    if cache.mode != "automatic" or not may_differ or original.tokens < cache.min_counted_tokens:
        return
    end, earlier = turn_end(original), earlier_ends(original, LOOKBACK_REPLIES)
    lengths = shared_lengths(original) | {len(original.messages), end, end - 1, *earlier}
    lengths |= {each - 1 for each in earlier[:1]}
    prefixes = whole_prefixes(context.scope + b"direct", original, lengths - {0})
    try:
        found = await context.read_once([prefix.key for prefix in prefixes])
    except Exception as error:
        context.observer.failure("store", error)
        return
    for prefix, is_held in zip(prefixes, found, strict=True):
        context.direct_reused_tokens = prefix.tokens if is_held else context.direct_reused_tokens
        context.store.touch(prefix.key, context.cache_seconds)


def commit(context: PolicyContext) -> list[Job]:
    """Records a request that was answered. Returns the work to start in the background."""
    if not context.diverted_by:
        context.store.touch(context.answered_key, _ANSWERED_SECONDS)
    if context.key is not None:
        last, closing = context.inherited, context.prompt.closing
        sent_tokens = context.prompt.tokens - (closing.tokens if closing else 0)
        states = {
            name: msgspec.Raw(encode(decision.state))
            for name, decision in context.decisions.items()
            if decision.state is not None
        }
        if context.diverted_by:
            # The requested model has seen nothing new, and later policies may not have run.
            sent_tokens, states = context.reused_tokens, (last.states if last else {}) | states
        length, tokens = len(context.original.messages), context.original.tokens
        record = Record(
            length,
            context.now,
            context.setup_hash,
            tokens,
            sent_tokens,
            states,
            context.diverted_by,
            context.repaired_hash,
            seconds_of(context.asked_lifetime),
            any(each.unaided_tokens is not None for each in context.decisions.values()),
        )
        context.store.put(context.key, encode(record))
    return [
        decision.background_job
        for decision in context.decisions.values()
        if decision.background_job
    ]


async def learn(
    context: PolicyContext, usage: Usage, cost: int, saved: Mapping[str, int]
) -> list[Job]:
    """Shows the vendor's bill to the policies that bet. Returns their background work."""
    jobs: list[Job] = []
    if not context.diverted_by:
        _learn_lifetime(context, usage)
    for name, decision in context.decisions.items():
        # Another model's bill says nothing of a bet that was priced for the requested one.
        if decision.on_bill and context.diverted_by in (None, name):
            jobs += filter(None, [decision.after_reply])
            # What one policy repairs, another may mark, and neither would gain alone.
            credited = CONTROL_CACHE if name in CONTROL_CACHE else (name,)
            gain = sum(saved.get(each, 0) for each in credited) - decision.job_cost
            try:
                await decision.on_bill(Bill(usage, cost, gain))
            except Exception as error:
                context.observer.failure(name, error)
    return jobs


def outlived_our_clock(context: PolicyContext, usage: Usage) -> bool:
    """Whether the vendor still had the conversation's last request, which we took to be gone."""
    last, prompt = context.inherited, context.prompt
    if last is None or context.is_recent or context.is_kept_warm:
        return False
    if not (usage.cached and context.keeps_sent_setup):
        return False
    scale, shared = usage.input / prompt.tokens, prompt.tokens_before(prompt.instructions_end)
    # Other conversations keep the instructions alive, so only a hit well past them counts.
    return usage.cached >= scale * max(last.sent_tokens * _MOST_OF_IT, shared / _MOST_OF_IT)


def _learn_lifetime(context: PolicyContext, usage: Usage) -> None:
    if (
        (last := context.inherited) is None
        or context.is_dry_run
        or last.seconds
        or last.may_be_kept
    ):
        return
    pause, key = context.now - last.time, _lifetime_key(context)
    if pause < context.model_info.cache.lifetime_seconds:
        return
    if outlived_our_clock(context, usage):
        context.store.put(key, b"%d" % (pause * _LIFETIME_MARGIN), _DAY)
    elif context.reused_tokens and usage.written and not usage.cached:
        context.store.put(key, b"%d" % (pause / _LIFETIME_MARGIN), _DAY)


def _lifetime_key(context: PolicyContext) -> bytes:
    return b"%blifetime %b" % (context.scope, context.original.model.encode())


def _controlled_key(context: PolicyContext) -> bytes:
    return context.scope + b"cache is controlled"
