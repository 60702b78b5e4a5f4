"""Runs the policies in order. A policy that fails costs a saving, never the request."""

import dataclasses
from collections.abc import Awaitable, Callable, Collection, Mapping

import msgspec

from tokenweir_policies.clean import Clean
from tokenweir_policies.contract import AnyPolicy, Mode, PolicySettings, Turn
from tokenweir_policies.history import History
from tokenweir_policies.prompt_cache import PromptCache
from tokenweir_policies.records import Record, context_of, decode_record, encode, record_keys

ORDER: tuple[type[AnyPolicy], ...] = (
    Clean,  # before history, which prices and quotes messages as they will be sent
    History,
    PromptCache,  # last, since markers go on the final prompt
)
POLICY_NAMES = frozenset(policy.name for policy in ORDER)

# A shorter request has nothing worth remembering, and costs no store access.
MIN_RECORDED_TOKENS = 128

Job = Callable[[], Awaitable[None]]


class Chain:
    """The policies of one app and scene."""

    def __init__(self, settings: Mapping[str, PolicySettings], mode: Mode = "enforce") -> None:
        self.policies = [kind(settings.get(kind.name) or kind.settings_type()) for kind in ORDER]
        self.modes: dict[str, Mode] = {
            policy.name: _weaker(policy.settings.mode, mode) for policy in self.policies
        }
        self._enforced = frozenset(name for name, m in self.modes.items() if m == "enforce")
        self._shadowed = frozenset(name for name, m in self.modes.items() if m == "shadow")

    async def run(self, turn: Turn, skip: Collection[str] = ()) -> None:
        """Leaves the prompt to send in `turn.prompt`."""
        await self._run(turn, self._enforced.difference(skip))

    async def rehearse(self, turn: Turn, skip: Collection[str] = ()) -> Turn | None:
        """The turn as it would be with the shadowed policies enforced, if there are any.

        A rehearsal keeps records of its own, so it follows a conversation as the real thing would.
        """
        if not self._shadowed:
            return None
        rehearsal = restart(turn, scope=turn.scope + b"shadow", is_rehearsal=True)
        await self._run(rehearsal, (self._enforced | self._shadowed).difference(skip))
        return rehearsal

    async def _run(self, turn: Turn, active: frozenset[str]) -> None:
        if turn.original.tokens >= MIN_RECORDED_TOKENS:
            await _inherit(turn)
        cache = turn.tariff.cache.mode
        turn.uses_cache = cache == "automatic" or (
            cache == "markers" and (PromptCache.name in active or turn.original.has_markers)
        )
        for policy in self.policies:
            try:
                if policy.name in active:
                    change = await policy.on_request(turn)
                elif turn.note(policy.name) and turn.original.is_signed:
                    # Undoing a rewrite would void the signatures that came after it.
                    change = await policy.repeat(turn)
                else:
                    continue
            except Exception as error:
                turn.observer.failure(policy.name, error)
                continue
            if change is None:
                continue
            turn.changes[policy.name] = change
            if change.reused_tokens is not None:
                turn.reused_tokens = min(turn.reused_tokens, change.reused_tokens)
            if change.prompt is not turn.prompt or change.reused_tokens is not None:
                turn.acted[policy.name] = turn.prompt.tokens - change.prompt.tokens
                turn.prompt = change.prompt


def restart(turn: Turn, *, scope: bytes, is_rehearsal: bool) -> Turn:
    return dataclasses.replace(
        turn,
        scope=scope,
        is_rehearsal=is_rehearsal,
        inherited=None,
        is_warm=False,
        reused_tokens=0,
        changes={},
        acted={},
    )


def withdraw(turn: Turn) -> None:
    """Takes back every change, so that the request goes as the client sent it."""
    turn.prompt, turn.reused_tokens = turn.original, 0
    turn.changes.clear()
    turn.acted.clear()


def commit(turn: Turn) -> list[Job]:
    """Records a request that the vendor accepted. Returns the work to start in the background."""
    if turn.key is not None:
        notes = {
            name: msgspec.Raw(encode(change.note))
            for name, change in turn.changes.items()
            if change.note is not None
        }
        length = len(turn.original.messages)
        sizes = turn.original.tokens, turn.prompt.tokens
        turn.store.put(turn.key, encode(Record(length, turn.now, turn.context, *sizes, notes)))
    return [change.afterwards for change in turn.changes.values() if change.afterwards]


async def _inherit(turn: Turn) -> None:
    keys = record_keys(turn.scope, turn.original)
    turn.key, turn.context = keys[0], context_of(turn.original)
    try:
        stored = next(filter(None, await turn.store.get_many(keys)), None)
        turn.inherited = record = decode_record(stored) if stored else None
    except Exception as error:
        turn.observer.failure("store", error)
        return
    if record and record.context == turn.context:
        turn.is_warm = turn.now - record.time < turn.tariff.cache.lifetime_seconds
        turn.reused_tokens = record.sent_tokens if turn.is_warm else 0


def _weaker(first: Mode, second: Mode) -> Mode:
    return min(first, second, key=("off", "shadow", "enforce").index)
