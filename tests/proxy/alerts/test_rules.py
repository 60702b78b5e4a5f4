import pytest

from tests.support.books import NOON, at, entry
from tokenweir.alerts.alerter import _merge
from tokenweir.alerts.model import Alert
from tokenweir.alerts.rules import Rules
from tokenweir.ledger.days import day_of

HOUR, DAY = 3600, 86_400


def steady(start, end, per_hour=12, **fields):
    count = round((end - start) / HOUR * per_hour)
    fields = {"usd": 0.05, "tokens": 5000, "scene": "orders"} | fields
    return [entry(start + (n + 0.5) * HOUR / per_hour, **fields) for n in range(count)]


def found(books, now=NOON):
    return [finding for finding in all_found(books, now) if finding.may_open]


def all_found(books, now=NOON):
    with books.queries() as queries:
        return Rules(queries, now).findings(queries.budgets(day_of(now, books.config.timezone)))


def kinds(books, now=NOON):
    return [(finding.kind, finding.severity) for finding in found(books, now)]


MIDNIGHT = NOON - 12 * HOUR


@pytest.mark.parametrize(
    ("today", "cause"),
    [
        ({"per_hour": 24}, "volume"),
        ({"usd": 0.1, "tokens": 10_000}, "size"),
        ({"usd": 0.1, "model": "dearer"}, "price"),
    ],
)
def test_a_rise_on_yesterday_is_critical_and_explained(books, today, cause):
    books.add(*steady(MIDNIGHT - 2 * DAY, MIDNIGHT), *steady(MIDNIGHT, NOON, **today))
    [finding] = found(books)
    assert (finding.kind, finding.severity, finding.cause) == ("daily_rise", "critical", cause)
    model = today.get("model", "strong")
    assert f'app "shop", scene "orders", model "{model}"' in finding.summary


def test_a_weekly_peak_is_only_a_notice(books):
    for start in (MIDNIGHT - 7 * DAY, MIDNIGHT):
        books.add(*steady(start, start + 12 * HOUR, per_hour=24))
    books.add(*steady(MIDNIGHT - 2 * DAY, MIDNIGHT))
    assert kinds(books) == [("daily_rise", "notice")]


@pytest.mark.parametrize(
    "spans",
    [
        pytest.param([(0, 12)], id="the first day"),
        pytest.param([(-18, 12)], id="the day after a late start"),
        pytest.param([(-48, -24), (0, 12)], id="the day after an idle one"),
        pytest.param([(-48, 12)], id="a usual day"),
    ],
)
def test_no_false_alarm(books, spans):
    for start, end in spans:
        books.add(*steady(MIDNIGHT + start * HOUR, MIDNIGHT + end * HOUR))
    assert found(books) == []


def test_a_rise_in_little_traffic_is_no_alarm(books):
    books.add(*steady(MIDNIGHT - 2 * DAY, MIDNIGHT, 1), *steady(MIDNIGHT, NOON, 3))
    assert found(books) == []


@pytest.mark.parametrize(
    ("zone", "moment"),
    [
        ("Asia/Shanghai", "2027-01-13 02:00"),
        ("America/New_York", "2027-03-15 03:10"),  # yesterday's hours were one fewer
        ("America/New_York", "2027-11-07 02:00"),  # today's are one more
    ],
)
def test_the_same_hours_are_local_ones(books, zone, moment):
    books.configure(timezone=zone, alerts={"daily_rise_percent": 20})
    now = at(moment, zone)
    books.add(*steady(now - 3 * DAY, now, per_hour=48))
    assert found(books, now) == []
    books.add(*steady(now - 2 * HOUR, now, per_hour=48))
    assert kinds(books, now) == [("daily_rise", "critical")]


def test_a_spike_is_seen_within_minutes(books):
    books.add(*steady(NOON - 2 * HOUR, NOON, tools=("refund",)))
    assert found(books) == []
    books.add(*steady(NOON - 120, NOON, per_hour=3000, tools=("refund",)))
    assert sorted(kinds(books)) == [("spend_spike", "warning"), ("tool_spike", "warning")]


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"flags": ("oversized",)}, "large_request"),
        ({"flags": ("json_invalid",)}, "parse_failures"),
        ({"outcome": "upstream_error", "status": 503}, "vendor_errors"),
    ],
)
def test_flagged_requests_warn_for_a_while(books, fields, kind):
    books.add(*(entry(NOON - 60, **fields) for _ in range(5)))
    assert (kinds(books), kinds(books, NOON + HOUR)) == ([(kind, "warning")], [])


def test_a_callers_own_mistake_is_no_vendor_error(books):
    books.add(*(entry(outcome="upstream_error", status=400) for _ in range(50)))
    assert found(books) == []


def test_a_budget_warns_and_then_is_critical(books):
    books.configure(apps={"shop": {"team": "t"}}, teams={"t": {"budget": {"monthly_usd": 10}}})
    seen = []
    for days_ago, usd in ((20, 100), (9, 7), (5, 1), (0, 2)):
        books.add(entry(NOON - days_ago * DAY, usd, team="t"))
        seen.append(kinds(books))
    assert seen == [[], [], [("budget", "warning")], [("budget", "critical")]]


def test_a_policy_that_loses_money(books):
    books.add(entry(saved={"history": -(10**9) // 2, "clean": 10**9}))
    [finding] = found(books)
    assert (finding.id, "0.50 USD" in finding.summary) == ("losing_policy:shop:history", True)


def test_people_who_have_spent_their_budgets_share_one_alert(books):
    per_user = {"budget": {"daily_usd": 1}, "overrides": {"u6": {"budget": {"daily_usd": 50}}}}
    books.configure(apps={"shop": {"issued_keys": True, "per_user": per_user}})
    books.add(*(entry(usd=n + 0.5, allowance=f"u{n}", named_by="key") for n in range(8)))
    [summary] = [each.summary for each in found(books) if each.kind == "budget"]
    assert 'daily budget: "u7", "u5", "u4", "u3", "u2" and 1 more.' in summary


def test_a_new_apps_runaway_stays_open_when_an_old_app_rises_a_little(books):
    books.add(*steady(MIDNIGHT - 2 * DAY, MIDNIGHT), *steady(MIDNIGHT, NOON, per_hour=20))
    assert [each.app for each in found(books) if each.kind == "daily_rise"] == ["shop"]
    books.add(*steady(MIDNIGHT, NOON, per_hour=100, app="new"))
    rises = [(each.subject, each.app) for each in found(books) if each.kind == "daily_rise"]
    assert rises == [("shop:2027-01-13", "shop"), (":2027-01-13", "new")]


def test_the_totals_alert_is_not_resolved_when_an_apps_own_explains_it(books):
    books.add(*steady(MIDNIGHT - 2 * DAY, MIDNIGHT), *steady(MIDNIGHT, NOON, per_hour=24))
    [total] = (each for each in all_found(books) if each.subject.startswith(":"))
    assert _merge([], [total], NOON, lambda alert: True) == []
    [alert] = _merge([Alert(total, 0, 0)], [total], NOON, lambda alert: True)
    assert alert.resolved is None
