"""Runs the policies in order. A policy that fails costs a saving, and never lifts a limit."""

import dataclasses
from collections.abc import Mapping, Sequence

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Choice, Conversation
from tokenweir_policies.core.decision import Decision, ToolRound, Verdict
from tokenweir_policies.core.own_tools import tool_obstacle
from tokenweir_policies.core.policy import AnyPolicy
from tokenweir_policies.core.records import (
    setup_hash_of,
)
from tokenweir_policies.core.settings import Mode, PolicySettings, UserSpan
from tokenweir_policies.engine.memory import expect_reuse, follow_direct_cache, inherit
from tokenweir_policies.engine.registry import MAKE_TRIALS, ORDER, PLACE_MARKERS

NONE: frozenset[str] = frozenset()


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
        self._ready = [policy for policy in self.policies if policy.missing_setting() is None]
        in_shadow = [policy for policy in self._ready if self.modes[policy.name] == "shadow"]
        self._enforced = frozenset(p.name for p in self._ready if self.modes[p.name] == "enforce")
        self._shadowed = frozenset(policy.name for policy in in_shadow if not policy.needs_dry_run)
        self._dry_run_only = frozenset(policy.name for policy in in_shadow if policy.needs_dry_run)
        self._spare_agents = frozenset(
            p.name for p in self._ready if not (p.acts_on_agents or p.settings.model_fields_set)
        )
        self.makes_trials = not MAKE_TRIALS.isdisjoint(self._enforced)
        self._user_span = user_span
        self._expects_json = any(policy.expects_json for policy in self.policies)

    async def run(
        self, context: PolicyContext, skip: frozenset[str] = NONE, in_shadow: frozenset[str] = NONE
    ) -> None:
        """Leaves the result in `context.prompt`. Skipped policies in `in_shadow` run in shadow."""
        active, shadowed = self._enforced, self._shadowed
        if context.is_self_managed:
            skip, in_shadow = skip | self._spare_agents, in_shadow - self._spare_agents
        if skip:
            active, shadowed = active - skip, (shadowed - skip) | (in_shadow & (active | shadowed))
        await self._run(context, active, shadowed)

    async def serve_tool(
        self, context: PolicyContext, tool_round: ToolRound, skip: frozenset[str] = NONE
    ) -> None:
        """Decides again, after the model has called the tool that a policy added."""
        assert context.own_tool
        name, tool = context.own_tool
        skip |= self._spare_agents if context.is_self_managed else NONE
        served = {name: await tool.serve(tool_round)}
        _forget_decisions(context)
        await self._decide(context, self._enforced - skip, self._shadowed - skip, served)

    async def run_limits(self, context: PolicyContext) -> None:
        """Applies only the operator's limits: no optional rewrite, even an earlier turn's."""
        await self._run(context, NONE, NONE, may_reapply=False)

    async def capped(self, context: PolicyContext, prompt: Conversation) -> Conversation:
        """Another prompt for the same request, with the limits on output that apply to it."""
        other = dataclasses.replace(context)
        other.prompt = prompt
        for policy in self._ready:
            if policy.caps_output and policy.name in self._enforced:
                decision = await policy.on_request(other)
                other.prompt = decision.prompt if decision else other.prompt
        return other.prompt

    async def dry_run(
        self, context: PolicyContext, skip: frozenset[str] = NONE
    ) -> PolicyContext | None:
        """The context as it would be with the shadowed policies enforced, if there are any.

        A dry run keeps its own records, so it follows a conversation as an enforced run would.
        """
        if self._dry_run_only and context.is_self_managed:
            skip |= self._spare_agents
        if self._dry_run_only <= skip:
            return None
        dry_run = restart(context, scope=context.scope + b"shadow", is_dry_run=True)
        rewriting = {policy.name for policy in self._ready if policy.needs_dry_run}
        await self._run(dry_run, (self._enforced & rewriting | self._dry_run_only) - skip, NONE)
        return dry_run

    async def _run(
        self,
        context: PolicyContext,
        active: frozenset[str],
        shadowed: frozenset[str],
        *,
        may_reapply: bool = True,
    ) -> None:
        original = context.original
        context.user_span = self._user_span
        context.expects_json = self._expects_json or original.options.wants_json
        await inherit(context, is_always_recorded=not MAKE_TRIALS.isdisjoint(active))
        cache = context.model_info.cache.mode
        context.uses_cache = cache == "automatic" or (
            cache == "markers" and (not PLACE_MARKERS.isdisjoint(active) or original.has_markers)
        )
        await self._decide(context, active, shadowed, may_reapply=may_reapply)
        if context.own_tool and len(context.acted) > 1:
            model = context.models.model_info_of(context.prompt.model)
            if obstacle := tool_obstacle(context.prompt, model):
                _forget_decisions(context)
                context.tool_obstacle = obstacle
                await self._decide(context, active, shadowed, may_reapply=may_reapply)
        await follow_direct_cache(context)

    async def _decide(
        self,
        context: PolicyContext,
        active: frozenset[str],
        shadowed: frozenset[str],
        given: Mapping[str, Decision] | None = None,
        *,
        may_reapply: bool = True,
    ) -> None:
        """A policy that has a decision in `given` is not asked for one."""
        original = context.original
        for policy in self._ready:
            name, decision, has_run = policy.name, None, policy.name in active
            try:
                if given and name in given:
                    decision = given[name]
                elif name in active:
                    decision = await policy.on_request(context)
                elif name in shadowed:
                    if seen := await policy.on_shadow(context):
                        context.shadow_decisions[name] = seen
                elif may_reapply and context.previous_state(name) and original.is_signed:
                    # Undoing a rewrite would invalidate the signatures that came after it.
                    decision = await policy.reapply(context)
            except Exception as error:
                context.observer.failure(name, error)
                has_run = False
            if decision is None and not has_run and name in self._enforced:
                decision = await _limits_of(policy, context)
            if decision is not None:
                apply(context, name, decision)
                if decision.ends_request:
                    return


async def _limits_of(policy: AnyPolicy, context: PolicyContext) -> Decision | None:
    """For a policy that was skipped or has crashed. No request may go on without its cap."""
    try:
        return await policy.when_skipped(context)
    except Exception as error:
        context.observer.failure(policy.name, error)
        if policy.caps_output:
            raise
    return None


def apply(context: PolicyContext, policy: str, decision: Decision) -> None:
    context.decisions[policy] = decision
    if decision.repairs_from is not None:
        context.repaired_hash = setup_hash_of(decision.prompt)
        expect_reuse(context)
    if decision.reused_tokens is not None:
        context.reused_tokens = min(context.reused_tokens, decision.reused_tokens)
    elif decision.prompt is context.prompt and not decision.ends_request:
        return
    is_for_another = (
        decision.prompt.model != context.prompt.model or decision.output_ratio is not None
    )
    if decision.ends_request or is_for_another:
        context.diverted_by = policy
    context.acted[policy] = context.prompt.tokens - decision.prompt.tokens
    context.prompt = decision.prompt


def _forget_decisions(context: PolicyContext) -> None:
    context.prompt, context.diverted_by = context.original, None
    context.decisions, context.acted, context.shadow_decisions = {}, {}, {}
    context.repaired_hash = b""
    expect_reuse(context)


def restart(
    context: PolicyContext, *, scope: bytes | None = None, is_dry_run: bool = False
) -> PolicyContext:
    """The same request, with nothing decided."""
    return dataclasses.replace(
        context,
        scope=scope or context.scope,
        is_dry_run=is_dry_run,
        inherited=None,
        repaired_hash=b"",
        direct_reused_tokens=0,
        is_kept_warm=False,
        reused_tokens=0,
        decisions={},
        acted={},
        shadow_decisions={},
        diverted_by=None,
        tool_obstacle=None,
    )


def other_decisions(context: PolicyContext, dry_run: PolicyContext | None) -> dict[str, str]:
    """The reasons of the policies that did not change the request."""
    decisions = {
        name: each.reason for name, each in context.decisions.items() if name not in context.acted
    }
    if context.shadow_decisions or dry_run:
        for name, decision in (
            context.shadow_decisions | (dry_run.decisions if dry_run else {})
        ).items():
            if name not in context.decisions:
                decisions[name] = f"in shadow: {decision.reason}"
    return decisions


async def review(
    context: PolicyContext, choices: Sequence[Choice], *, can_edit: bool
) -> tuple[Sequence[Choice], dict[str, Verdict]]:
    """Takes a reply back through the policies, in reverse."""
    verdicts = {}
    for decisions, may_edit in ((context.shadow_decisions, False), (context.decisions, can_edit)):
        for name, decision in reversed(decisions.items()):
            try:
                verdict = await decision.review(choices, may_edit) if decision.review else None
            except Exception as error:
                context.observer.failure(name, error)
                continue
            if verdict:
                verdicts[name] = verdict
                context.observer.event(name, verdict.flag)
                choices = verdict.choices or choices
    return choices, verdicts


def _weaker(first: Mode, second: Mode) -> Mode:
    return min(first, second, key=("off", "shadow", "enforce").index)
