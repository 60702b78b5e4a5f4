"""Finds the tasks on which a cheaper model gives the same answers, and keeps checking."""

import functools
import random

import msgspec

from tokenweir_policies.builtin.trial.sampling import NAME, Sampling
from tokenweir_policies.builtin.trial.settings import Candidate, TrialSettings
from tokenweir_policies.builtin.trial.tasks import find_task
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Conversation
from tokenweir_policies.core.decision import Bill, Decision
from tokenweir_policies.core.lab import Lab
from tokenweir_policies.core.model_fit import move_obstacle
from tokenweir_policies.core.policy import Policy
from tokenweir_policies.trials.board import Event
from tokenweir_policies.trials.task import Outcome, Rules, Shape, Task, Traffic

# The costliest task on trial may use this much of the day's budget. The rest is kept for audits.
_TRIAL_SHARE = 0.7
_SHARE_WHILE_IN_DOUBT = 0.5
_MAX_UNDER_WAY = 32


class State(msgspec.Struct, frozen=True):
    candidate: str = ""
    """The one that this conversation began on. Empty for the requested model."""
    opening: list[int] | None = None


_decode_state = msgspec.msgpack.Decoder(State).decode


class Trial(Policy[TrialSettings]):
    name = NAME
    purpose = "tries cheaper models on each task, and moves a task where they give the same answers"
    settings_type = TrialSettings
    changes_model = makes_trials = True
    needs_dry_run = False

    def missing_setting(self) -> str | None:
        return None if self.settings.models else "models"

    async def on_shadow(self, context: PolicyContext) -> Decision | None:
        return None

    async def on_request(self, context: PolicyContext) -> Decision | None:
        prompt, lab = context.prompt, context.lab
        if context.diverted_by:
            return None
        if lab is None:
            return Decision(prompt, "it needs live traffic")
        if obstacle := await _obstacle(context):
            return Decision(prompt, obstacle)
        if not (candidates := self._candidates(context)):
            return Decision(prompt, "no candidate is priced and differs from the request")
        last = _last_turn(context)
        is_findable = last is None or last.opening is not None
        found = (
            await find_task(context, lab.scene, last.opening if last else None)
            if is_findable
            else None
        )
        if found is None:
            return Decision(prompt, "its wording has not been seen to recur")
        task_id, task = found.id, lab.board.get(context.request_info.app, found.id)
        decision, sampling = Decision(prompt, f"task {task_id} has no candidate on trial yet"), None
        if task and task.candidate in candidates:
            decision, sampling = self._decide(context, lab, task, candidates[task.candidate], last)
        is_moved = decision.prompt is not prompt
        note = functools.partial(
            self._note, context, lab, task_id, tuple(candidates), sampling, is_moved
        )
        state = State(task.candidate if task and is_moved else "", found.opening)
        return decision._replace(state=state, on_bill=note)

    def _decide(
        self, context: PolicyContext, lab: Lab, task: Task, candidate: Candidate, last: State | None
    ) -> tuple[Decision, Sampling | None]:
        prompt, other = context.prompt, _for_candidate(context, candidate)
        decision = Decision(prompt, f"task {task.id} is {task.state}")
        # A signature is bound to its model, so a conversation that has one cannot go back.
        has_begun_on_it = last is not None and last.candidate == task.candidate
        if has_begun_on_it and prompt.is_signed:
            return _moved(lab, task, other), None
        if obstacle := move_obstacle(context, context.models.model_info_of(other.model)):
            return decision._replace(reason=f"{decision.reason}, but {obstacle}"), None
        is_moved = task.state == "moved" and task.rules == self._rules(task.rules.candidates)
        is_moved = is_moved and (last is None or has_begun_on_it)
        if is_moved:
            decision = _moved(lab, task, other)
        if context.own_tool or not (share := self._budget_share(lab, task)):
            return decision, None
        sampling = Sampling(
            context, lab, self.settings, task, task.candidate, prompt, other, is_moved, share
        )
        return decision._replace(review=sampling.review, after_reply=sampling.run), sampling

    def _budget_share(self, lab: Lab, task: Task) -> float:
        """How much of the day's budget a sample of this request may reach. 0 for no sample."""
        if task.state == "trying":
            is_busy = lab.board.samples_under_way[task.id] >= _MAX_UNDER_WAY
            return 0 if is_busy else _TRIAL_SHARE / (1 + lab.board.rank(task) / 2)
        if task.state in ("rejected", "returned"):
            return 0
        chance = _SHARE_WHILE_IN_DOUBT if task.is_in_doubt else self.settings.audit_percent / 100
        return 0 if random.random() >= chance else _TRIAL_SHARE if task.state == "passed" else 1

    def _candidates(self, context: PolicyContext) -> dict[str, Candidate]:
        requested, options = context.prompt.model, context.prompt.options
        effort = options.effort or context.model_info.traits.default_effort
        return {
            each.label(requested): each
            for each in self.settings.models
            if (each.model or requested, each.effort or effort) != (requested, effort)
            and context.model_info.is_known
            and context.models.model_info_of(each.model or requested).is_known
        }

    def _rules(self, candidates: tuple[str, ...]) -> Rules:
        settings = self.settings
        audit_share = settings.audit_percent / 100
        return Rules(
            candidates, settings.min_agreement, settings.switch, settings.trust_judge, audit_share
        )

    async def _note(
        self,
        context: PolicyContext,
        lab: Lab,
        task_id: str,
        candidates: tuple[str, ...],
        sampling: Sampling | None,
        is_moved: bool,
        bill: Bill,
    ) -> None:
        prompt = context.original
        output = "schema" if prompt.options.schema else "JSON" if context.expects_json else "text"
        shape = Shape(lab.scene, prompt.model, len(prompt.preamble.tools), output, lab.request_id)
        money = (bill.cost, bill.gain, 0) if is_moved else (bill.cost, 0, bill.cost)
        traffic = Traffic(self._rules(candidates), shape, 1, *money)
        lab.board.add(Event(context.request_info.app, task_id, context.now, traffic))
        if sampling:
            sampling.note(bill)


async def _obstacle(context: PolicyContext) -> str | None:
    """Why the request cannot be sent twice."""
    options = context.prompt.options
    if context.prompt.has_hosted_tools or options.has_side_effects:
        return "a second call could have side effects"
    if await context.may_be_continued_by_id():
        return "the vendor holds its history"
    return "it asks for what only the requested model can give" if options.needs_model else None


def _last_turn(context: PolicyContext) -> State | None:
    """None for a new conversation."""
    has_replies = any(message.role == "assistant" for message in context.original.messages)
    if not (context.inherited and has_replies):
        return None
    stored = context.previous_state(NAME)
    return _decode_state(stored) if stored else State()


def _for_candidate(context: PolicyContext, candidate: Candidate) -> Conversation:
    prompt, model = context.prompt, candidate.model or context.prompt.model
    prompt = prompt.with_options(effort=candidate.effort) if candidate.effort else prompt
    return prompt.for_model(model, context.models.model_info_of(model))


def _moved(lab: Lab, task: Task, prompt: Conversation) -> Decision:
    requested, candidate = task.evidence.requested, task.evidence.candidate
    ratio = requested.output_tokens / max(1, candidate.output_tokens)
    reason = f"task {task.id} has moved to {task.candidate}"

    def note_failure() -> None:
        """It counts as a missed audit, so that a candidate which keeps failing loses the task."""
        outcome = Outcome(task.candidate, lab.today(), 0, is_audit=True)
        lab.board.add(Event(task.app, task.id, lab.now(), outcome))

    return Decision(prompt, reason, output_ratio=ratio, on_failure=note_failure)
