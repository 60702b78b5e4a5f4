"""Settings for what each person of an app may use."""

import re
import unicodedata
from typing import Annotated

from pydantic import AfterValidator, Field

from tokenweir.config.limits import LimitSettings
from tokenweir.config.money import PERIODS, BudgetSettings
from tokenweir.util.labels import MAX_LABEL_CHARS, label
from tokenweir_policies.core.settings import Settings

MAX_NAMES = 10_000
_AMOUNTS = {f"{period}{unit}" for period in PERIODS for unit in ("", "_usd")}
# What pasting from a chat or a web page leaves behind. The joiners stay: some scripts need them.
_INVISIBLE = re.compile(r"[\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def canonical_name(name: str) -> str:
    """One spelling for names that look the same, so that they are one person."""
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", name).replace("\u00a0", " "))


def check_person_name(name: str) -> str:
    """Returns the name as it is stored."""
    name = canonical_name(name)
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

    @property
    def limits_anything(self) -> bool:
        amounts = self.budget.model_dump(include=_AMOUNTS) if self.budget else {}
        return any(each is not None for each in (amounts | self.limits.model_dump()).values())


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
