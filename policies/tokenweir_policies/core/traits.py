"""What a model accepts. The vendor profiles supply it."""

from collections.abc import Collection
from typing import Literal, NamedTuple, get_args

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[str, ...] = get_args(Effort)
THINKING_TOKENS = dict(zip(EFFORTS, (0, 1000, 4000, 12_000, 25_000, 40_000, 60_000), strict=True))
"""What a model may spend on thinking at each effort."""


class ModelTraits(NamedTuple):
    """The defaults describe a model that nothing is known of, and leave it to the vendor."""

    reasons: bool = False
    """The model thinks unless told not to, and its thinking counts against a cap."""
    efforts: tuple[str, ...] = ()
    """The reasoning efforts that it is known to accept, in ascending order."""
    default_effort: str | None = None
    takes_verbosity: bool = False
    takes_tools: bool = True
    """It can call a function that the proxy adds to a request."""
    has_flex: bool = False
    """It can be called at half price, with `service_tier: flex`."""
    takes_forced_tools: bool = True
    takes_later_system: bool = False
    """A system message after the last user turn is read as an instruction, where it stands."""
    takes_prefill: bool = True
    """It can continue a reply that the request begins."""
    stop_sequences: Literal["any", "not_blank", "none"] = "any"
    max_temperature: float = 2
    refused_sampling: tuple[str, ...] = ()
    refused_while_thinking: tuple[str, ...] = ()
    exclusive_sampling: tuple[str, ...] = ()
    """Parameters of which a request may have only one, the preferred one first."""

    def nearest_effort(self, effort: str) -> str:
        """The highest accepted effort that is not above `effort`, else the lowest."""
        if not self.efforts or effort not in EFFORTS:
            return effort
        within = EFFORTS[: EFFORTS.index(effort) + 1]
        return next((each for each in reversed(self.efforts) if each in within), self.efforts[0])

    def thinks_at(self, effort: str | None) -> bool:
        effort = effort or self.default_effort
        return effort != "none" if effort else self.reasons

    def refused_among(self, given: Collection[str], *, is_thinking: bool) -> list[str]:
        """The sampling parameters to take out of a request that has these fields."""
        never = self.refused_sampling + (self.refused_while_thinking if is_thinking else ())
        rivals = [name for name in self.exclusive_sampling if name in given and name not in never]
        return [name for name in given if name in never] + rivals[1:]


DEFAULT_TRAITS = ModelTraits()
