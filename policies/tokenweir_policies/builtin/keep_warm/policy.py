"""Keeps a paused conversation in the vendor's cache, by pings or by buying a longer lifetime."""

import functools

from pydantic import Field

from tokenweir_policies.builtin.keep_warm.pauses import Pauses, Terms
from tokenweir_policies.builtin.keep_warm.pings import CachePings, LastRequest
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Conversation
from tokenweir_policies.core.costs import ModelInfo, seconds_of
from tokenweir_policies.core.decision import Bill, Decision
from tokenweir_policies.core.policy import Policy
from tokenweir_policies.core.records import encode, store_key
from tokenweir_policies.core.settings import PolicySettings
from tokenweir_policies.templates.identity import LEARNING_SECONDS


class KeepWarmSettings(PolicySettings):
    minutes: float | None = Field(default=None, gt=0, le=1440)
    """The longest pause that a cache is kept through. The policy makes paid calls of its own."""


class KeepWarm(Policy[KeepWarmSettings]):
    name = "keep_warm"
    purpose = "keeps a paused conversation in the vendor's cache"
    settings_type = KeepWarmSettings

    def missing_setting(self) -> str | None:
        return "minutes" if self.settings.minutes is None else None

    async def on_request(self, context: PolicyContext) -> Decision | None:
        prompt, model = context.prompt, context.model_info.with_lifetime(context.asked_lifetime)
        terms = Terms.of(model, context.cache_seconds, 60 * (self.settings.minutes or 0))
        if context.diverted_by or not (terms.max_pings and _is_cached(prompt, model)):
            return None
        key, (pauses_key, setup_key) = context.conversation_key, _keys(context, terms)
        stored_last, is_kept, stored, setup_used = await context.read_once(
            [key, context.kept_key, pauses_key, setup_key]
        )
        last, pauses = LastRequest.read(stored_last), Pauses.read(stored)
        pause, keeps_setup = context.now - last.time, last.setup_hash == _setup(context)
        # A conversation that comes back with other instructions could not have used the cache.
        if last.tokens and (keeps_setup or pause < terms.lifetime):
            pauses.add_resumed(last.tokens, terms.pings_for(pause))
        pauses.add_request(prompt.tokens, max(0, prompt.tokens - last.tokens * keeps_setup))
        context.store.put(pauses_key, pauses.packed(), LEARNING_SECONDS)
        context.store.put(setup_key, repr(context.now).encode(), terms.lifetime)

        was_kept = bool(is_kept) and keeps_setup and pause >= terms.lifetime
        shared, cap = prompt.tokens_before(prompt.instructions_end), _ping_cap(prompt, model)
        if was_kept or (keeps_setup and pause < terms.lifetime):
            lifetime = last.lifetime  # it keeps the one that it was written with
        else:
            lifetime = _lifetime_to_buy(context, pauses, terms, can_ping=cap is not None)
        reason, pings = "this request cannot be renewed by a cheap call", None
        if lifetime:
            prompt = prompt.dialect.with_lifetime(prompt, lifetime)
            reason = f"asked the vendor to keep it for {lifetime}"
        elif cap is not None:
            keys, share = (pauses_key, setup_key), shared / prompt.tokens
            pings = CachePings(
                key, context.kept_key, context.store, model, terms, context.now, *keys, share, cap
            )
            reason = "waits for a pause"
        note = functools.partial(_note_answered, context, terms, lifetime, pings)
        decision = Decision(prompt, reason, pings=pings, on_bill=note, unaided_tokens=prompt.tokens)
        if not was_kept:
            return decision
        return decision._replace(
            reason="kept the cache through a pause",
            reused_tokens=context.reused_tokens,
            unaided_tokens=max(shared if setup_used else 0, _outlasting(context.prompt, pause)),
        )


def _is_cached(prompt: Conversation, model: ModelInfo) -> bool:
    """Whether the conversation's history is, at a known discount."""
    if not (model.is_known and model.rewards_reuse) or model.has_unknown_discount:
        return False
    if prompt.tokens < model.cache.min_tokens or prompt.options.skips_cache:
        return False
    history = prompt.messages[prompt.instructions_end :]
    is_marked = prompt.preamble.directs_cache or any(message.marks for message in history)
    return is_marked or model.cache.mode == "automatic"


def _keys(context: PolicyContext, terms: Terms) -> tuple[bytes, bytes]:
    """An app's people share their pauses, and its shadow runs keep their own."""
    owner = b"%d %b" % (context.is_dry_run, context.request_info.app.encode())
    setup = _setup(context)
    return store_key(owner, b"pauses", b"%d" % terms.lifetime), store_key(owner, b"setup", setup)


def _setup(context: PolicyContext) -> bytes:
    return context.repaired_hash or context.setup_hash


def _outlasting(prompt: Conversation, pause: float) -> int:
    """The tokens that the client's own markers would have kept through the pause."""
    ends = (at + 1 for at, each in enumerate(prompt.messages) if seconds_of(each.lifetime) > pause)
    return prompt.tokens_before(end) if (end := max(ends, default=0)) else 0


def _lifetime_to_buy(context: PolicyContext, pauses: Pauses, terms: Terms, can_ping: bool) -> str:
    model = context.model_info
    lifetime = model.cache.longer_lifetime if model.cache.mode == "markers" else ""
    if seconds_of(lifetime) <= terms.lifetime:
        return ""
    premium = model.with_lifetime(lifetime).price.cache_write - model.price.cache_write
    gain = pauses.gain_from_lifetime(terms, seconds_of(lifetime), premium)
    return lifetime if premium and gain > pauses.gain_from_pings(terms) * can_ping else ""


def _ping_cap(prompt: Conversation, model: ModelInfo) -> int | None:
    """The output cap of a ping. None if it would act on anything, or be another prompt."""
    options, cap = prompt.options, model.cache.min_output_tokens
    if options.wants_json or options.tool_choice == "required":
        cap = max(1, cap)
    # Where a model takes no effort, the proxy has turned it into a budget.
    has_budget = options.has_thinking_budget or (options.effort and not model.traits.efforts)
    may_act = options.has_side_effects or (cap and prompt.has_hosted_tools)
    is_plain = not (options.has_hidden_history or options.needs_model)
    return cap if is_plain and not (has_budget or may_act) else None


async def _note_answered(
    context: PolicyContext, terms: Terms, lifetime: str, pings: CachePings | None, bill: Bill
) -> None:
    """Only now has the conversation moved on: after a failure, the last request's pings go on."""
    last = LastRequest(context.now, context.prompt.tokens, _setup(context), lifetime)
    seconds = max(terms.max_seconds, seconds_of(lifetime)) + 2 * terms.lifetime
    context.store.put(context.conversation_key, encode(last), seconds)
    if lifetime and (bill.usage.cached or bill.usage.written):
        context.store.put(context.kept_key, b"1", seconds_of(lifetime))
    if pings:
        pings.begin(bill.usage)
