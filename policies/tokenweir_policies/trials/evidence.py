"""What the samples of one candidate on one task have shown. Stored by field name."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from tokenweir_policies.trials.bounds import add_suspicion, is_rarer_than

WHOLE_ANSWER = ""
_MAX_PARTS, _MAX_VALUES = 64, 6
_MAX_DISAGREEMENTS = 20


class Call(NamedTuple):
    cost: int
    seconds: float
    output_tokens: int


class Sample(NamedTuple):
    request_id: str
    has_agreed: bool
    is_judged: bool
    """The answers differ as text, and `has_agreed` is a model's verdict."""
    values: dict[str, str]
    """Hashes of the requested model's whole answer and of its fields, by hashes of their names."""
    requested: Call
    candidate: Call
    is_prose: bool = False


class Tally(msgspec.Struct, array_like=True):
    samples: int = 0
    agreed: int = 0
    judged: int = 0
    """Those of the agreed that only a judge found so."""

    def add(self, sample: Sample) -> None:
        self.samples += 1
        self.agreed += sample.has_agreed
        self.judged += sample.has_agreed and sample.is_judged

    def without(self, part: "Tally") -> "Tally":
        return Tally(
            self.samples - part.samples, self.agreed - part.agreed, self.judged - part.judged
        )

    def passes(self, min_agreement: float, odds: float, *, trusts_judge: bool) -> bool:
        misses = self.samples - self.agreed + (0 if trusts_judge else self.judged)
        return is_rarer_than(1 - min_agreement, misses, self.samples, odds)


class Sums(msgspec.Struct, array_like=True):
    calls: int = 0
    cost: int = 0
    seconds: float = 0
    output_tokens: int = 0

    def add(self, call: Call) -> None:
        self.calls += 1
        self.cost += call.cost
        self.seconds += call.seconds
        self.output_tokens += call.output_tokens


class Evidence(msgspec.Struct):
    total: Tally = msgspec.field(default_factory=Tally)
    by_value: dict[str, dict[str, Tally]] = {}
    """The commonest answers, and the commonest values of each of their fields."""
    requested: Sums = msgspec.field(default_factory=Sums)
    candidate: Sums = msgspec.field(default_factory=Sums)
    errors: int = 0
    awaits_judge: bool = False
    disagreements: list[str] = []
    """The latest, by request id."""
    suspicion: float = 0
    rest_suspicion: float = 0
    """The same, among the samples that do not have the usual answer."""

    def add(self, sample: Sample, *, weighs_costs: bool) -> None:
        self.total.add(sample)
        if weighs_costs:
            self.requested.add(sample.requested)
            self.candidate.add(sample.candidate)
        if not sample.has_agreed:
            self.disagreements = [*self.disagreements, sample.request_id][-_MAX_DISAGREEMENTS:]
        for part, value in sample.values.items():
            if part in self.by_value or len(self.by_value) < _MAX_PARTS:
                tallies = self.by_value.setdefault(part, {})
                if value not in tallies and len(tallies) >= _MAX_VALUES:
                    del tallies[min(tallies, key=lambda each: tallies[each].samples)]
                tallies.setdefault(value, Tally()).add(sample)

    def watch(self, sample: Sample, has_agreed: bool, min_agreement: float) -> None:
        """For an audit."""
        self.suspicion = add_suspicion(self.suspicion, has_agreed, 1 - min_agreement)
        if any(sample.values.get(part) != value for part, value, _ in self._usual_values()):
            self.rest_suspicion = add_suspicion(self.rest_suspicion, has_agreed, 1 - min_agreement)

    def unusual(self) -> list[Tally]:
        """For each value that most samples have, the other samples."""
        rests = [(part, self.total.without(tally)) for part, _, tally in self._usual_values()]
        # A field that never varies says nothing. An answer that never does may hide a rare one.
        return [rest for part, rest in rests if rest.samples or part == WHOLE_ANSWER]

    def _usual_values(self) -> Iterator[tuple[str, str, Tally]]:
        for part, tallies in self.by_value.items():
            for value, tally in tallies.items():
                if 2 * tally.samples > self.total.samples:
                    yield part, value, tally
