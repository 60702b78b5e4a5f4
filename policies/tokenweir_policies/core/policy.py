"""What a policy must provide, and the traits that it can declare."""

from typing import Any, ClassVar, Generic, TypeVar

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.decision import Decision
from tokenweir_policies.core.settings import PolicySettings

S = TypeVar("S", bound=PolicySettings)


class Policy(Generic[S]):
    name: ClassVar[str]
    purpose: ClassVar[str]
    settings_type: ClassVar[type[PolicySettings]]

    # Traits, by which the rest of the code treats a policy without naming it.
    needs_dry_run: ClassVar[bool] = True
    """The saving shows only in a rewritten prompt, so shadow mode runs the chain a second time."""
    rewrites_prompt: ClassVar[bool] = True
    """The policy is paused for a while after a vendor refuses a rewritten request."""
    changes_model: ClassVar[bool] = False
    """If the model that the policy chose fails, the request goes to the requested one."""
    changes_tier: ClassVar[bool] = False
    """The policy changes the price of every token, and is credited with the difference."""
    makes_trials: ClassVar[bool] = False
    """The policy gets a `Lab`, and even the shortest conversation is followed from turn to turn."""
    controls_cache: ClassVar[bool] = False
    """The policy changes what the vendor caches, and is credited with the difference."""
    acts_on_agents: ClassVar[bool] = False
    """Without settings of its own, a policy leaves alone an agent that manages itself, unless this
    is set."""
    places_markers: ClassVar[bool] = False
    """While the policy runs, a vendor that caches only at markers counts as having a cache."""
    caps_output: ClassVar[bool] = False
    """In shadow, the policy is credited with the output above its cap."""
    runs_in_holdout: ClassVar[bool] = False
    """The policy runs in shadow on held-out conversations, so that findings can be compared."""
    may_cost_more: ClassVar[bool] = False
    """The policy's benefit is not counted as a saving, so a loss raises no alert."""
    parse_failure_flags: ClassVar[frozenset[str]] = frozenset()
    """The policy's flags that reports and alerts count as parse failures."""

    def __init__(self, settings: S) -> None:
        self.settings = settings

    @property
    def expects_json(self) -> bool:
        """Whether the policy's settings say that the app parses every reply as JSON."""
        return False

    def missing_setting(self) -> str | None:
        """The setting that the policy needs before it can act, if that is not set."""
        return None

    async def on_request(self, context: PolicyContext) -> Decision | None:
        """Decides about `context.prompt`. It never alters `context`, so a crash leaves no trace."""
        raise NotImplementedError

    async def on_shadow(self, context: PolicyContext) -> Decision | None:
        """What the policy would do. Called in shadow mode, unless `needs_dry_run` is set."""
        return await self.on_request(context)

    async def when_skipped(self, context: PolicyContext) -> Decision | None:
        """Applies only the operator's limits, which hold even when the policy is skipped."""
        return None

    async def reapply(self, context: PolicyContext) -> Decision | None:
        """Applies only what earlier turns decided, for a prompt that may no longer change."""
        return None


AnyPolicy = Policy[Any]
