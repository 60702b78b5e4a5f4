"""Takes one sample, off the request path: the other model's answer, and whether the two agree."""

import random
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from tokenweir_policies.builtin.trial import judge
from tokenweir_policies.builtin.trial.comparing import value_of
from tokenweir_policies.builtin.trial.settings import TrialSettings
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Choice, Conversation
from tokenweir_policies.core.costs import NANOS_PER_USD, Usage
from tokenweir_policies.core.decision import Bill
from tokenweir_policies.core.lab import Lab, LabReply
from tokenweir_policies.core.store import Count
from tokenweir_policies.core.tokens import count_tokens
from tokenweir_policies.trials.board import Event
from tokenweir_policies.trials.evidence import Call, Sample
from tokenweir_policies.trials.task import Outcome, Task

NAME = "trial"
_PAUSE_SECONDS, _COUNTER_SECONDS = 60, 2 * 86_400
_RATE_LIMITED, _REFUSALS = 429, (400, 403, 404, 422)
# The requested model is asked again on this share of samples, until there are enough.
_OWN_SHARE, _OWN_SAMPLES = 0.15, 40
_COUNTING_MARGIN, _OUTPUT_MARGIN, _THINKING_TOKENS = 1.3, 3, 2000


class _NoSample(Exception):
    def __init__(self, *, is_refused: bool = False, lacks_verdict: bool = False) -> None:
        self.is_refused, self.lacks_verdict = is_refused, lacks_verdict


@dataclass(slots=True)
class Sampling:
    context: PolicyContext
    lab: Lab
    settings: TrialSettings
    task: Task
    label: str
    requested: Conversation
    candidate: Conversation
    is_moved: bool
    """The candidate answers the client, and the requested model is the one that is mirrored."""
    budget_share: float
    """How much of `daily_usd` may be gone once this sample is paid for."""
    _answer: Choice | None = None
    _call: Call | None = None
    _spent: int = 0

    async def review(self, choices: Sequence[Choice], can_edit: bool) -> None:
        self._answer = choices[0] if choices else None

    def note(self, bill: Bill) -> None:
        context, cost = self.context, bill.cost
        is_our_tier = context.prompt.options.service_tier != context.original.options.service_tier
        if is_our_tier and context.models.model_info_of(self.candidate.model).traits.has_flex:
            # Mirrors go at the standard tier, and moved requests would get the cheaper one too.
            cost = context.models.model_info_of(context.prompt.model).bill(bill.usage)
        self._call = Call(cost, self.lab.now() - context.now, bill.usage.output)

    async def run(self) -> None:
        if self._answer is None or self._call is None or self._answer.end == "failed":
            return
        task, board = self.task, self.lab.board
        outcome = Outcome(self.label, self.lab.today(), 0, self.is_moved)
        board.samples_under_way[task.id] += 1
        try:
            outcome = await self._compare(outcome, self._answer, self._call)
        except _NoSample as miss:
            outcome = outcome._replace(is_refused=miss.is_refused, lacks_verdict=miss.lacks_verdict)
        finally:
            board.samples_under_way -= Counter([task.id])
        board.add(Event(task.app, task.id, self.lab.now(), outcome._replace(cost=self._spent)))

    async def _compare(self, outcome: Outcome, answer: Choice, call: Call) -> Outcome:
        other, other_call = await self._mirror(self.requested if self.is_moved else self.candidate)
        requested, candidate = (other, answer) if self.is_moved else (answer, other)
        calls = (other_call, call) if self.is_moved else (call, other_call)
        has_agreed, is_judged = await self._agree(requested, candidate)
        if not has_agreed:
            self.lab.note_disagreement(requested, candidate)
        values, is_prose = value_of(requested)
        sample = Sample(self.lab.request_id, has_agreed, is_judged, values, *calls, is_prose)
        return outcome._replace(sample=sample, agrees_with_itself=await self._ask_again(requested))

    async def _ask_again(self, answer: Choice) -> bool | None:
        if self.task.state != "trying" or self.task.own_agreement.samples >= _OWN_SAMPLES:
            return None
        if random.random() >= _OWN_SHARE:
            return None
        try:
            return (await self._agree(answer, (await self._mirror(self.requested))[0]))[0]
        except _NoSample:
            return None

    async def _agree(self, requested: Choice, other: Choice) -> tuple[bool, bool]:
        """Also says whether that is a judge's verdict."""
        wanted, given = value_of(requested), value_of(other)
        is_prose = wanted.is_free_text and given.is_free_text and other.end == requested.end
        if wanted.is_same(given) or not is_prose:
            return wanted.is_same(given), False
        # Judges favour a position, so the other answer must be no worse in both.
        try:
            first = await self._verdict(requested.text, other.text)
            second = await self._verdict(other.text, requested.text)
        except _NoSample as miss:
            raise _NoSample(is_refused=miss.is_refused, lacks_verdict=True) from None
        return first != "FIRST" and second != "SECOND", True

    async def _verdict(self, first: str, second: str) -> str:
        model, text = (
            self.settings.judge or self.requested.model,
            judge.question(self.requested, first, second),
        )
        thinks = self.context.models.model_info_of(model).traits.thinks_at(None)
        cap = judge.THINKING_CAP if thinks else judge.CAP
        usage = Usage(count_tokens(judge.INSTRUCTIONS + text), output=cap)
        reply = await self._paid(
            model, usage, lambda: self.lab.ask(NAME, model, judge.INSTRUCTIONS, text, cap)
        )
        if not (reply.choice and (verdict := judge.read_verdict(reply.choice.text))):
            raise _NoSample(is_refused=bool(reply.choice) or reply.status in _REFUSALS)
        return verdict

    async def _mirror(self, prompt: Conversation) -> tuple[Choice, Call]:
        assert self._call
        thinks = prompt.options.thinks_on(self.context.models.model_info_of(prompt.model).traits)
        output = _OUTPUT_MARGIN * self._call.output_tokens + _THINKING_TOKENS * thinks
        usage = Usage(prompt.tokens, output=min(output, prompt.options.max_tokens or output))
        reply = await self._paid(prompt.model, usage, lambda: self.lab.mirror(NAME, prompt))
        if reply.choice is None or reply.choice.end == "failed":
            raise _NoSample(is_refused=reply.status in _REFUSALS)
        return reply.choice, Call(reply.cost, reply.seconds, reply.output_tokens)

    async def _paid(
        self, model: str, usage: Usage, call: Callable[[], Awaitable[LabReply]]
    ) -> LabReply:
        """Makes the call if the day's budget has room for what it may cost."""
        store, app, day = self.context.store, self.task.app, self.lab.today()
        prices, paused_key = (
            self.context.models.model_info_of(model),
            self.context.scope + b"trial paused",
        )
        if not prices.is_known or any(await store.get_many([paused_key])):
            raise _NoSample
        tokens = round(usage.input * _COUNTING_MARGIN)
        held = max(prices.bill(usage._replace(input=tokens, written=n)) for n in (0, tokens))
        count = Count(f"trials {app} {day}".encode(), held, _COUNTER_SECONDS)
        [total] = await store.count([count._replace(at_least=self.lab.board.spent_on(app, day))])
        cost = 0
        try:
            if total > self.budget_share * self.settings.daily_usd * NANOS_PER_USD:
                raise _NoSample
            reply = await call()
            cost = reply.cost
        finally:
            store.add([count._replace(amount=cost - held)])
        self._spent += cost
        if reply.status == _RATE_LIMITED:
            store.put(paused_key, b"1", _PAUSE_SECONDS)
        return reply
