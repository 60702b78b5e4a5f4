"""Decides which requests may share one call. The proxy does the sharing."""

from typing import Literal

from pydantic import Field

from tokenweir_policies.contract import Change, Policy, PolicySettings, Refusal, Share, Turn
from tokenweir_policies.records import store_key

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
    rehearses = False

    async def on_request(self, turn: Turn) -> Change | None:
        settings, envelope = self.settings, turn.envelope
        if envelope.idempotency_key and await self._is_key_reused(turn):
            return Change(turn.prompt, "the Idempotency-Key was reused", refusal=_CONFLICT)
        if self._is_repeatable(turn):
            share = Share(settings.seconds, settings.linger_seconds, only_if_abandoned=False)
            return Change(turn.prompt, "identical requests may share this call", share=share)
        if envelope.retries is None or turn.original.options.is_stream:
            return None
        # A sampling job's retry must not get the answer of another sample, so it takes over
        # only a call that nobody is waiting for.
        share = Share(min(60, settings.seconds), settings.linger_seconds, only_if_abandoned=True)
        return Change(turn.prompt, "a retry may take over this call", share=share)

    async def watch(self, turn: Turn) -> Change | None:
        if not self._is_repeatable(turn):
            return None
        if await turn.store.claim(turn.request_key + b"watched", self.settings.seconds):
            return None
        return Change(turn.prompt, "an identical request came just before", answer="")

    def _is_repeatable(self, turn: Turn) -> bool:
        options = turn.original.options
        if turn.envelope.idempotency_key:
            return True
        # Where the vendor holds the history, the same words can be a new turn.
        is_wanted = self.settings.scope == "all" or options.temperature == 0
        return is_wanted and not options.has_hidden_history

    async def _is_key_reused(self, turn: Turn) -> bool:
        key = store_key(turn.scope, b"idempotency", turn.envelope.idempotency_key)
        [first] = await turn.store.get_many([key])
        if first is None:
            turn.store.put(key, turn.request_key, max(_MIN_KEY_SECONDS, self.settings.seconds))
        return first not in (None, turn.request_key)
