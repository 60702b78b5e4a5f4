"""Decides which requests may share one call. The proxy does the sharing."""

from typing import Literal

from pydantic import Field

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.decision import Decision, DedupeRule, Refusal
from tokenweir_policies.core.policy import Policy
from tokenweir_policies.core.records import store_key
from tokenweir_policies.core.settings import PolicySettings

_MIN_KEY_SECONDS = 600
_CONFLICT = Refusal(
    "idempotency_key_reused", "This Idempotency-Key was already used for a different request."
)


class DedupeSettings(PolicySettings):
    scope: Literal["retries", "all"] = "retries"
    """`retries` shares only what is a retry, or has temperature 0. `all` stops double clicks too,
    and gives a job that samples one prompt the same answer each time."""
    seconds: float = Field(default=60, gt=0, le=30 * 86_400)
    """How long a finished answer is served again."""
    linger_seconds: float = Field(default=5, ge=0, le=60)
    """How long a plain call goes on after its client has left, so that a retry can join it."""


class Dedupe(Policy[DedupeSettings]):
    name = "dedupe"
    purpose = "lets a repeated request share the first one's call"
    settings_type = DedupeSettings
    rewrites_prompt = False
    acts_on_agents = True
    needs_dry_run = False

    async def on_request(self, context: PolicyContext) -> Decision | None:
        settings, request_info = self.settings, context.request_info
        if request_info.idempotency_key and await self._is_key_reused(context):
            return Decision(context.prompt, "the Idempotency-Key was reused", refusal=_CONFLICT)
        if context.wants_fresh_reply:
            # Whoever asks next should not get an answer that this client has turned down.
            if self._is_repeatable(context):
                context.store.delete(context.exact_request_key)
            return None
        if self._is_repeatable(context):
            rule = DedupeRule(
                context.exact_request_key,
                settings.seconds,
                settings.linger_seconds,
                only_if_abandoned=False,
            )
            return Decision(context.prompt, "identical requests may share this call", share=rule)
        if request_info.retries is None or context.original.options.is_stream:
            return None
        # A sampling job's retry must not get the answer of another sample, so it takes over
        # only a call that nobody is waiting for.
        seconds = min(60, settings.seconds)
        rule = DedupeRule(
            context.exact_request_key, seconds, settings.linger_seconds, only_if_abandoned=True
        )
        return Decision(context.prompt, "a retry may take over this call", share=rule)

    async def on_shadow(self, context: PolicyContext) -> Decision | None:
        if not self._is_repeatable(context) or context.wants_fresh_reply:
            return None
        if await context.store.claim(context.exact_request_key + b"shadow", self.settings.seconds):
            return None
        return Decision(context.prompt, "an identical request came just before", answer="")

    def _is_repeatable(self, context: PolicyContext) -> bool:
        prompt = context.original
        if context.request_info.idempotency_key:
            return True
        if self.settings.scope != "all" and prompt.options.temperature != 0:
            return False
        # Where the vendor holds the history, the same words can be a new turn.
        has_effects = prompt.options.has_side_effects or prompt.options.has_hidden_history
        if self.settings.scope != "all":
            has_effects |= prompt.dialect.has_unusual_fields(prompt)
        return not has_effects and not prompt.has_hosted_tools

    async def _is_key_reused(self, context: PolicyContext) -> bool:
        key = store_key(context.scope, b"idempotency", context.request_info.idempotency_key)
        [first] = await context.store.get_many([key])
        if first is None:
            context.store.put(
                key, context.request_key, max(_MIN_KEY_SECONDS, self.settings.seconds)
            )
        return first not in (None, context.request_key)
