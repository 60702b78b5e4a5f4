"""Keeps a paused conversation in the vendor's cache, by pings or by buying a longer lifetime."""

import functools

import msgspec
from pydantic import Field

from tokenweir_policies.builtin.keep_warm.pauses import Pauses, Terms
from tokenweir_policies.builtin.keep_warm.pings import CachePings, moved_on_key
from tokenweir_policies.core.conversation import Conversation
from tokenweir_policies.core.costs import ModelInfo, seconds_of
from tokenweir_policies.core.policy import Bill, Decision, Policy, PolicyContext, PolicySettings
from tokenweir_policies.core.records import kept_key, store_key
from tokenweir_policies.templates.identity import LEARNING_SECONDS

_NAME = "keep_warm"


class KeepWarmSettings(PolicySettings):
    minutes: float | None = Field(default=None, gt=0, le=1440)
    """The longest pause that a cache is kept through. The policy makes paid calls of its own."""


class State(msgspec.Struct, frozen=True):
    lifetime: str
    """The longer one that this conversation's markers are given, if any."""


_decode_state = msgspec.msgpack.Decoder(State).decode


class KeepWarm(Policy[KeepWarmSettings]):
    name = _NAME
    purpose = "keeps a paused conversation in the vendor's cache"
    settings_type = KeepWarmSettings

    def missing_setting(self) -> str | None:
        return "minutes" if self.settings.minutes is None else None

    async def on_request(self, context: PolicyContext) -> Decision | None:
        prompt, model = context.prompt, context.model_info.with_lifetime(context.asked_lifetime)
        terms = Terms.of(model, context.cache_seconds, 60 * (self.settings.minutes or 0))
        if context.key is None or not terms.max_pings:
            return None
        if context.inherited:
            moved_on = moved_on_key(context.inherited_key)
            context.store.put(moved_on, _time(context), terms.max_seconds + terms.lifetime)
        if context.diverted_by or not _is_cached(prompt, model):
            return None
        pauses_key, setup_key = _keys(context, terms)
        stored, setup_used = await context.read_once([pauses_key, setup_key])
        pauses = _with_this_request(context, Pauses.read(stored), terms)
        context.store.put(pauses_key, pauses.packed(), LEARNING_SECONDS)
        context.store.put(setup_key, _time(context), terms.lifetime)

        shared = prompt.tokens_before(prompt.instructions_end)
        unaided = (shared if setup_used else 0) if context.is_kept_warm else prompt.tokens
        cap = _ping_cap(prompt, model)
        decision = Decision(prompt, "waits for a pause", State(""), unaided_tokens=unaided)
        if lifetime := _lifetime_to_buy(context, pauses, terms, can_ping=cap is not None):
            decision = decision._replace(
                prompt=prompt.dialect.with_lifetime(prompt, lifetime),
                reason=f"asked the vendor to keep it for {lifetime}",
                state=State(lifetime),
                on_bill=functools.partial(_note_lifetime, context, lifetime),
            )
        elif cap is None:
            decision = decision._replace(reason="this request cannot be renewed by a cheap call")
        else:
            keys = pauses_key, setup_key
            pings = CachePings(
                context.key,
                context.store,
                model,
                terms,
                context.now,
                *keys,
                shared / prompt.tokens,
                cap,
            )
            decision = decision._replace(pings=pings, on_bill=functools.partial(_begin, pings))
        if context.is_kept_warm:
            reason = "kept the cache through a pause"
            return decision._replace(reason=reason, reused_tokens=context.reused_tokens)
        return decision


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
    setup = context.repaired_hash or context.setup_hash
    return store_key(owner, b"pauses", b"%d" % terms.lifetime), store_key(owner, b"setup", setup)


def _with_this_request(context: PolicyContext, pauses: Pauses, terms: Terms) -> Pauses:
    last, tokens = context.inherited, context.prompt.tokens
    earlier = last.sent_tokens if last and context.previous_state(_NAME) else 0
    if last and earlier:
        # A conversation that comes back with other instructions could not have used the cache.
        pause = context.now - last.time
        if context.keeps_sent_setup or pause < terms.lifetime:
            pauses.add_resumed(earlier, terms.pings_for(pause))
    pauses.add_request(tokens, max(0, tokens - earlier * context.keeps_sent_setup))
    return pauses


def _lifetime_to_buy(context: PolicyContext, pauses: Pauses, terms: Terms, can_ping: bool) -> str:
    """A conversation whose cache holds keeps the lifetime that it was written with."""
    model, last = context.model_info, context.previous_state(_NAME)
    lifetime = model.cache.longer_lifetime if model.cache.mode == "markers" else ""
    if seconds_of(lifetime) <= terms.lifetime:
        return ""
    if last and context.is_warm:
        return _decode_state(last).lifetime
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


async def _begin(pings: CachePings, bill: Bill) -> None:
    pings.begin(bill.usage)


async def _note_lifetime(context: PolicyContext, lifetime: str, bill: Bill) -> None:
    if context.key and (bill.usage.cached or bill.usage.written):
        context.store.put(kept_key(context.key), b"1", seconds_of(lifetime))


def _time(context: PolicyContext) -> bytes:
    return repr(context.now).encode()
