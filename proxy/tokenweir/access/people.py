"""The people of an app, and what each may use."""

from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

from tokenweir.config.limits import LimitSettings
from tokenweir.config.model import Config
from tokenweir.config.money import Budget
from tokenweir.config.people import Allowance, PerUserSettings
from tokenweir.telemetry.entry import NamedBy
from tokenweir.util.labels import OTHER, BoundedNames

NAMELESS = ""


class Person(NamedTuple):
    """Whoever has one allowance: a key's holder, a caller's label, or all who give no name."""

    named_by: NamedBy
    name: str
    id: str
    """Names the person's counters. A label never shares them with a key's holder."""
    title: str
    """For messages."""
    budgets: list[Budget]
    limits: LimitSettings


class People:
    def __init__(self, config: Config, app: str) -> None:
        self._app, settings = app, config.apps.get(app)
        self.settings = settings.per_user if settings else None
        per_user = self.settings or PerUserSettings()
        allowances: dict[str | None, Allowance] = {None: per_user}
        allowances.update((name, per_user.overridden_for(name)) for name in per_user.overrides)
        self._allowances = {
            name: (each.budget.of("user", "", config.currency) if each.budget else [], each.limits)
            for name, each in allowances.items()
        }

    @property
    def budgets(self) -> list[Budget]:
        """Every budget that one of these people can have."""
        return [budget for budgets, _ in self._allowances.values() for budget in budgets]

    def person(self, named_by: NamedBy, name: str) -> Person:
        allowances = self._allowances
        kinds, limits = allowances[name if named_by == "key" and name in allowances else None]
        who = f"the user `{name}`"
        if named_by == "caller" and name in (NAMELESS, OTHER):
            who = "the users past `per_user.max_names`" if name else "the unnamed users"
        own_id, title = person_id(self._app, named_by, name), f"{who} of the app `{self._app}`"
        budgets = [Budget("user", own_id, b.period, b.nanos, b.settings, title) for b in kinds]
        return Person(named_by, name, own_id, title, budgets, limits)


def person_id(app: str, named_by: str, name: str) -> str:
    return f"{app} {named_by} {name}"


class CallerNames:
    """The caller-supplied names that have an allowance this month. Outlives reloads."""

    def __init__(self) -> None:
        self._months: dict[tuple[int, int], dict[str, BoundedNames]] = {}

    def allowance_of(self, app: str, name: str | None, limit: int, today: date) -> str:
        if not name:
            return NAMELESS
        names = self._names(app, today)
        names.limit = limit
        return names.get(name)

    def catch_up(self, app: str, booked: Iterable[str], today: date) -> None:
        """Adds the names that the ledger has from other replicas, or from before a restart."""
        self._names(app, today).keep(set(booked) - {NAMELESS, OTHER})

    def _names(self, app: str, today: date) -> BoundedNames:
        apps = self._months.setdefault((today.year, today.month), {})
        if len(self._months) > 2:  # a request that began last month may still be running
            del self._months[min(self._months)]
        if app not in apps:
            apps[app] = BoundedNames(0)
        return apps[app]
