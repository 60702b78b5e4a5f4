"""Settings for what each person of an app may use."""

from typing import Annotated

from pydantic import AfterValidator, Field

from tokenweir.config.limits import LimitSettings
from tokenweir.config.money import BudgetSettings
from tokenweir.util.labels import MAX_LABEL_CHARS, label
from tokenweir_policies.core.policy import Settings

MAX_NAMES = 10_000


def check_person_name(name: str) -> str:
    if label(name.strip()) != name:
        raise ValueError(
            f"write a name as 1 to {MAX_LABEL_CHARS} characters, with no tab or other control "
            "character and no space at either end"
        )
    return name


class Allowance(Settings):
    budget: BudgetSettings | None = None
    """What one person may spend."""
    limits: LimitSettings = LimitSettings()
    """One person's rate and size limits."""


class PerUserSettings(Allowance):
    overrides: dict[Annotated[str, AfterValidator(check_person_name)], Allowance] = Field(
        default_factory=dict
    )
    """Changes for the holders of issued keys, by name. What is not given stays as above."""
    max_names: int = Field(default=MAX_NAMES, ge=0, le=100_000)
    """How many caller-supplied names get an allowance in a month. Later ones share one."""

    def overridden_for(self, name: str) -> Allowance:
        given = self.overrides[name].model_dump(exclude_unset=True)
        budget = self.budget.model_dump() if self.budget else {}
        changes = given.get("budget", {})
        for key in changes or ():
            # The lower of a period's two amounts applies, so a new one must replace both.
            period = key.removesuffix("_usd")
            budget.pop(period, None)
            budget.pop(f"{period}_usd", None)
        return Allowance(
            budget=None if changes is None else BudgetSettings(**budget | changes),
            limits=self.limits.model_copy(update=given.get("limits")),
        )
