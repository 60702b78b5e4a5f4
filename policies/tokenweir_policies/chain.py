"""Runs the policies in order. A policy that fails costs a saving, never the request."""

import dataclasses
from collections.abc import Awaitable, Callable, Mapping, Sequence

import msgspec

from tokenweir_policies.clean import Clean
from tokenweir_policies.contract import (
    AnyPolicy,
    Change,
    Mode,
    PolicySettings,
    Turn,
    UserSpan,
    Verdict,
)
from tokenweir_policies.conversation import Choice
from tokenweir_policies.dedupe import Dedupe
from tokenweir_policies.grounding import Grounding
from tokenweir_policies.history import History
from tokenweir_policies.intents import Intents
from tokenweir_policies.json_guard import JsonGuard
from tokenweir_policies.loop_guard import LoopGuard
from tokenweir_policies.output_cap import OutputCap
from tokenweir_policies.prompt_cache import PromptCache
from tokenweir_policies.records import Record, context_of, decode_record, encode, record_keys
from tokenweir_policies.routing import Routing
from tokenweir_policies.tools import Tools

ORDER: tuple[type[AnyPolicy], ...] = (
    JsonGuard,  # first, so that it is the last to see a reply
    Dedupe,
    Intents,
    Tools,  # before history, which prices the prompt as it will be sent
    Clean,  # likewise
    History,  # before any policy that adds a message, since it remembers turns by index
    LoopGuard,
    Grounding,
    Routing,  # after history, so that it prices the shortened prompt
    OutputCap,  # after routing, since the room for reasoning depends on the model
    PromptCache,  # last, since markers go on the final prompt
)
POLICY_NAMES = frozenset(policy.name for policy in ORDER)
NONE: frozenset[str] = frozenset()

# A shorter request has nothing worth remembering, and costs no store access.
MIN_RECORDED_TOKENS = 128

Job = Callable[[], Awaitable[None]]


class Chain:
    """The policies of one app and scene."""

    def __init__(
        self,
        settings: Mapping[str, PolicySettings],
        mode: Mode = "enforce",
        user_span: UserSpan | None = None,
    ) -> None:
        self.policies = [kind(settings.get(kind.name) or kind.settings_type()) for kind in ORDER]
        self.modes: dict[str, Mode] = {
            policy.name: _weaker(policy.settings.mode, mode) for policy in self.policies
        }
        self._ready = [policy for policy in self.policies if policy.needs() is None]
        shadowed = [policy for policy in self._ready if self.modes[policy.name] == "shadow"]
        self._enforced = frozenset(p.name for p in self._ready if self.modes[p.name] == "enforce")
        self._watched = frozenset(policy.name for policy in shadowed if not policy.rehearses)
        self._rehearsed = frozenset(policy.name for policy in shadowed if policy.rehearses)
        self._user_span = user_span
        self._expects_json = any(isinstance(p, JsonGuard) and p.expects_json for p in self.policies)

    async def run(
        self, turn: Turn, skip: frozenset[str] = NONE, watch: frozenset[str] = NONE
    ) -> None:
        """Leaves the prompt to send in `turn.prompt`. Those in `watch` look on though skipped."""
        active, watched = self._enforced, self._watched
        if skip:
            active, watched = active - skip, (watched - skip) | (watch & (active | watched))
        await self._run(turn, active, watched)

    async def run_limits(self, turn: Turn) -> None:
        """Leaves out every rewrite that is optional, even one that an earlier turn made."""
        await self._run(turn, NONE, NONE, repeats=False)

    async def rehearse(self, turn: Turn, skip: frozenset[str] = NONE) -> Turn | None:
        """The turn as it would be with the shadowed policies enforced, if there are any.

        A rehearsal keeps records of its own, so it follows a conversation as the real thing would.
        """
        if self._rehearsed <= skip:
            return None
        rehearsal = restart(turn, scope=turn.scope + b"shadow", is_rehearsal=True)
        rewriting = {policy.name for policy in self._ready if policy.rehearses}
        await self._run(rehearsal, (self._enforced & rewriting | self._rehearsed) - skip, NONE)
        return rehearsal

    async def _run(
        self, turn: Turn, active: frozenset[str], watched: frozenset[str], *, repeats: bool = True
    ) -> None:
        original = turn.original
        turn.user_span = self._user_span
        turn.expects_json = self._expects_json or original.options.wants_json
        if original.tokens >= MIN_RECORDED_TOKENS:
            await _inherit(turn)
        cache = turn.tariff.cache.mode
        turn.uses_cache = cache == "automatic" or (
            cache == "markers" and (PromptCache.name in active or original.has_markers)
        )
        for policy in self._ready:
            name, change = policy.name, None
            try:
                if name in active:
                    change = await policy.on_request(turn)
                elif name in watched:
                    if seen := await policy.watch(turn):
                        turn.watched[name] = seen
                elif repeats and turn.note(name) and original.is_signed:
                    # Undoing a rewrite would void the signatures that came after it.
                    change = await policy.repeat(turn)
                if change is None and name not in active and name in self._enforced:
                    change = await policy.limit(turn)
            except Exception as error:
                turn.observer.failure(name, error)
            if change is not None:
                apply(turn, name, change)
                if change.ends_request:
                    return


def apply(turn: Turn, policy: str, change: Change) -> None:
    turn.changes[policy] = change
    if change.reused_tokens is not None:
        turn.reused_tokens = min(turn.reused_tokens, change.reused_tokens)
    elif change.prompt is turn.prompt and not change.ends_request:
        return
    if change.ends_request or change.prompt.model != turn.prompt.model:
        turn.diverted_by = policy
    turn.acted[policy] = turn.prompt.tokens - change.prompt.tokens
    turn.prompt = change.prompt


def restart(turn: Turn, *, scope: bytes | None = None, is_rehearsal: bool = False) -> Turn:
    """The same request, with nothing decided."""
    return dataclasses.replace(
        turn,
        scope=scope or turn.scope,
        is_rehearsal=is_rehearsal,
        inherited=None,
        is_warm=False,
        reused_tokens=0,
        changes={},
        acted={},
        watched={},
        diverted_by=None,
    )


def other_decisions(turn: Turn, rehearsal: Turn | None) -> dict[str, str]:
    """The reasons of the policies that did not change the request."""
    decisions = {name: c.reason for name, c in turn.changes.items() if name not in turn.acted}
    if turn.watched or rehearsal:
        for name, change in (turn.watched | (rehearsal.changes if rehearsal else {})).items():
            if name not in turn.changes:
                decisions[name] = f"in shadow: {change.reason}"
    return decisions


async def review(
    turn: Turn, choices: Sequence[Choice], *, can_edit: bool
) -> tuple[Sequence[Choice], dict[str, Verdict]]:
    """Takes a reply back through the policies, in reverse."""
    verdicts = {}
    for changes, may_edit in ((turn.watched, False), (turn.changes, can_edit)):
        for name, change in reversed(changes.items()):
            try:
                verdict = await change.review(choices, may_edit) if change.review else None
            except Exception as error:
                turn.observer.failure(name, error)
                continue
            if verdict:
                verdicts[name] = verdict
                turn.observer.event(name, verdict.flag)
                choices = verdict.choices or choices
    return choices, verdicts


def commit(turn: Turn) -> list[Job]:
    """Records a request that was answered. Returns the work to start in the background."""
    if turn.key is not None:
        last, sent_tokens = turn.inherited, turn.prompt.tokens
        notes = {
            name: msgspec.Raw(encode(change.note))
            for name, change in turn.changes.items()
            if change.note is not None
        }
        if turn.diverted_by:
            # Its model has seen nothing new, and later policies may not have run.
            sent_tokens, notes = turn.reused_tokens, (last.notes if last else {}) | notes
        length, tokens = len(turn.original.messages), turn.original.tokens
        record = Record(
            length, turn.now, turn.context, tokens, sent_tokens, notes, turn.diverted_by
        )
        turn.store.put(turn.key, encode(record))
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
