"""One task's trial, and how each event moves it on. Stored by field name."""

from typing import Literal, NamedTuple

import msgspec

from tokenweir_policies.trials.bounds import ODDS, is_rarer_than
from tokenweir_policies.trials.evidence import Evidence, Sample, Tally

State = Literal["trying", "passed", "moved", "unaudited", "rejected", "returned"]

_ALARM = 4.5
_MAX_MISSED_AUDITS, _MAX_ERRORS = 5, 10
_MIN_COST_SAMPLES, _MAX_SAMPLES = 30, 20_000
_MIN_SAVING = 0.05
_RETRY_SECONDS = 7 * 86_400


class Rules(msgspec.Struct, frozen=True):
    """The app's settings, as the latest request found them."""

    candidates: tuple[str, ...]
    min_agreement: float
    switch: bool
    trusts_judge: bool
    audit_share: float


class Shape(msgspec.Struct, frozen=True):
    """What tells people which task this is."""

    scene: str
    model: str
    tools: int
    output: str
    request_id: str
    """Of the first request."""


class Traffic(NamedTuple):
    """Requests of the task that were answered."""

    rules: Rules
    shape: Shape
    requests: int
    cost: int
    saved: int
    """By the candidate's answering them."""
    unmoved_cost: int


class Outcome(NamedTuple):
    """One try at a sample. It is missed if it has none."""

    candidate: str
    day: str
    cost: int
    is_audit: bool
    sample: Sample | None = None
    is_refused: bool = False
    """The candidate or the judge would not give an answer, however often it were asked."""
    lacks_verdict: bool = False
    agrees_with_itself: bool | None = None


class Task(msgspec.Struct):
    id: str
    app: str
    shape: Shape
    rules: Rules
    seen: float
    state: State = "trying"
    reason: str = ""
    changed: float = 0
    candidate: str = ""
    evidence: Evidence = msgspec.field(default_factory=Evidence)
    tried: list[str] = []
    """The candidates that have failed since the last fresh start."""
    starts: int = 0
    missed_audits: int = 0
    went_back: float = 0
    went_back_because: str = ""
    own_agreement: Tally = msgspec.field(default_factory=Tally)
    """Of the requested model with itself."""
    requests: int = 0
    cost: int = 0
    unmoved_cost: int = 0
    saved: int = 0
    trial_cost: int = 0
    day: str = ""
    day_cost: int = 0

    @property
    def odds(self) -> float:
        """Each new start is another chance to pass by luck, so the chances shrink to one sum."""
        return ODDS if self.starts <= 1 else ODDS * 2 ** (self.starts + 1)

    @property
    def saving_share(self) -> float | None:
        """Of the requested model's cost with its cache, once audits are paid for."""
        requested, candidate = self.evidence.requested.cost, self.evidence.candidate.cost
        return 1 - candidate / requested - self.rules.audit_share if requested else None

    @property
    def is_in_doubt(self) -> bool:
        evidence = self.evidence
        return bool(evidence.suspicion or evidence.rest_suspicion or self.missed_audits)

    def add_traffic(self, traffic: Traffic, now: float) -> None:
        self.requests += traffic.requests
        self.cost += traffic.cost
        self.saved += traffic.saved
        self.unmoved_cost += traffic.unmoved_cost
        has_new_rules, self.rules, self.seen = self.rules != traffic.rules, traffic.rules, now
        has_ended = self.state in ("rejected", "returned")
        if has_ended and now - self.changed > _RETRY_SECONDS:
            self.tried = []
        if has_ended or self.candidate not in self.rules.candidates:
            self._start_next(now)
        elif has_new_rules:
            self._weigh(now)

    def add_outcome(self, outcome: Outcome, now: float) -> None:
        self.trial_cost += outcome.cost
        if outcome.day >= self.day:
            self.day_cost = outcome.cost + self.day_cost * (outcome.day == self.day)
            self.day = outcome.day
        if outcome.agrees_with_itself is not None:
            self.own_agreement.samples += 1
            self.own_agreement.agreed += outcome.agrees_with_itself
        if outcome.candidate != self.candidate or self.state in ("rejected", "returned"):
            return
        if outcome.sample is None:
            self._miss(outcome, now)
            return
        # Only answers that differ need the judge, so without it the others would flatter.
        self.evidence.awaits_judge &= not outcome.sample.is_judged
        if self.evidence.awaits_judge and outcome.sample.is_prose:
            return
        # An audit finds the requested model's cache cold, and would flatter the saving.
        self.evidence.add(outcome.sample, weighs_costs=not outcome.is_audit)
        self.missed_audits = 0
        if self.state == "trying":
            self._weigh(now)
        else:
            self._audit(outcome.sample, now)

    def _miss(self, outcome: Outcome, now: float) -> None:
        evidence = self.evidence
        evidence.errors += outcome.is_refused
        evidence.awaits_judge |= outcome.lacks_verdict
        self.missed_audits += outcome.is_audit
        if self.state == "moved" and self.missed_audits >= _MAX_MISSED_AUDITS:
            self._become(
                "unaudited", "the candidate keeps failing, or audits lack budget or answers", now
            )
        elif self.state == "trying" and evidence.errors >= max(_MAX_ERRORS, evidence.total.samples):
            culprit = "judge" if outcome.lacks_verdict else "candidate"
            self._end("rejected", f"the {culprit} gives no usable answer", now)
        elif self.state == "trying" and outcome.lacks_verdict:
            self.reason = "the judge cannot be reached, or `daily_usd` has no room for it"

    def _audit(self, sample: Sample, now: float) -> None:
        evidence, rules = self.evidence, self.rules
        needs_values = self.state != "passed" and not rules.trusts_judge
        has_agreed = sample.has_agreed and not (needs_values and sample.is_judged)
        evidence.watch(sample, has_agreed, rules.min_agreement)
        if max(evidence.suspicion, evidence.rest_suspicion) >= _ALARM:
            self._end("rejected" if self.state == "passed" else "returned", "agreement fell", now)
        elif self.state == "unaudited" and has_agreed:
            self._become("moved", "", now)
        elif self.state == "passed":
            self._weigh(now)

    def _weigh(self, now: float) -> None:
        rules, total, saving = self.rules, self.evidence.total, self.saving_share
        tallies = [total, *self.evidence.unusual()]

        def passes(*, trusts_judge: bool) -> bool:
            return all(
                each.passes(rules.min_agreement, self.odds, trusts_judge=trusts_judge)
                for each in tallies
            )

        pays = saving is not None and saving >= _MIN_SAVING
        if any(is_rarer_than(rules.min_agreement, each.agreed, each.samples) for each in tallies):
            self._end("rejected", "it agrees too seldom", now)
        elif total.samples >= _MIN_COST_SAMPLES and not pays:
            self._end("rejected", "it would save nothing after caches and audits", now)
        elif not (pays and passes(trusts_judge=True)):
            has_passed = total.passes(rules.min_agreement, self.odds, trusts_judge=True)
            if total.samples >= _MAX_SAMPLES and self.state == "trying":
                self._end("rejected", "no number of samples seems to settle it", now)
            else:
                self._become("trying", "too few samples have an unusual answer" * has_passed, now)
        elif not passes(trusts_judge=rules.trusts_judge):
            self._become("passed", "by a judge's verdicts, and `trust_judge` is not set", now)
        elif not rules.switch:
            self._become("passed", "`switch` is not set", now)
        else:
            self._become("moved", "", now)

    def _become(self, state: State, reason: str, now: float) -> None:
        if state != self.state:
            self.changed = now
            if self.state == "moved" and state in ("unaudited", "returned", "rejected"):
                self.went_back, self.went_back_because = now, reason
        self.state, self.reason = state, reason

    def _end(self, state: State, reason: str, now: float) -> None:
        self.tried = [*self.tried, self.candidate]
        self._become(state, reason, now)

    def _start_next(self, now: float) -> None:
        untried = [each for each in self.rules.candidates if each not in self.tried]
        if untried:
            self.candidate, self.evidence, self.missed_audits = untried[0], Evidence(), 0
            self.starts += 1
            self._become("trying", "", now)
        elif self.state not in ("rejected", "returned"):
            self._become("rejected", "every candidate has been tried", now)
