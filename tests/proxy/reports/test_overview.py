import random
from datetime import date

import pytest

from tests.support.books import NOON, at, entry
from tokenweir.ledger import tables
from tokenweir.reports.overview import overview
from tokenweir.reports.overview_queries import OverviewQueries
from tokenweir.reports.selection import Selection

DAY = 86_400


def view(books, compared=None, by=(), **filters):
    selection = Selection(date(2027, 1, 1), date(2027, 1, 13), filters)
    with books.database.connect() as connection:
        return overview(OverviewQueries(connection, books.config), selection, NOON, compared, by)


def test_an_empty_ledger_has_no_forecast(books):
    shown = view(books)
    assert (shown["is_empty"], shown["month"]["forecast"], shown["costliest"]) == (True, None, [])


def test_a_quiet_period_is_not_an_empty_ledger(books):
    books.add(entry(NOON - 60 * DAY))
    assert not view(books)["is_empty"]


def test_the_forecast_goes_on_at_the_pace_of_whole_days(books):
    books.add(*(entry(NOON - days * DAY, usd=10) for days in range(1, 4)), entry(usd=1))
    month = view(books)["month"]
    assert (month["spent"], month["forecast"]) == (31, pytest.approx(31 + 18.5 * 10))


def test_the_day_on_which_traffic_began_sets_no_pace(books):
    books.add(entry(at("2027-01-12 23:00")))
    assert view(books)["month"]["forecast"] is None
    books.add(entry(at("2027-01-11 23:00")))
    books.add(*(entry(at(f"2027-01-12 {hour:02}:00")) for hour in range(23)))
    assert view(books)["month"]["forecast"] == pytest.approx(25 + 18.5 * 24)


def test_quiet_days_count_in_the_pace(books):
    books.add(entry(NOON - 9 * DAY), entry(NOON - DAY, usd=70))
    assert view(books)["month"]["forecast"] == pytest.approx(71 + 18.5 * 10)


@pytest.mark.parametrize(
    ("then", "cause"),
    [
        ([{}, {}, {}], "volume"),
        ([{"usd": 3, "tokens": 3000}], "size"),
        ([{"usd": 3, "model": "dearer"}], "price"),
    ],
)
def test_a_jump_is_put_down_to_its_cause(books, then, cause):
    books.add(entry(NOON - 2 * DAY), *(entry(NOON - DAY, **each) for each in then))
    change = view(books)["change"]
    [driver] = change["drivers"]
    assert (change["percent"], driver["cause"], driver[cause]) == (200, cause, 2)
    assert driver["model"] == then[0].get("model", "strong")


def test_the_costliest_requests_and_the_p99(books):
    books.add(*(entry(NOON - n % 12 * DAY, n, 100 * n, app=f"a{n % 3}") for n in range(1, 201)))
    shown = view(books)
    assert [round(row["cost"]) for row in shown["costliest"]] == list(range(200, 190, -1))
    assert 19_800 <= shown["totals"]["p99_tokens"] <= 19_800 * 1.19


def total(rows, name):
    return pytest.approx(sum(row.get(name) or 0 for row in rows), abs=1e-6)


def random_entry(draw):
    usd = None if draw.random() < 0.1 else round(draw.lognormvariate(0, 2), 6)
    saved = 0 if usd is None else round(draw.uniform(-0.1, 1) * usd, 6)
    names = {
        name: draw.choice(["", *(f"{name}-{n}" for n in range(70))])
        for name in ("app", "team", "scene", "model", "end_user", "upstream")
    }
    return entry(
        NOON - draw.uniform(0, 4 * DAY),
        usd,
        direct_usd=usd and usd + saved,
        saved=draw.choice([{}, {"clean": round(saved * 1e9)}, {"history": round(saved * 1e9)}]),
        tags=draw.choice([{}, {"customer": f"c{draw.randrange(200)}"}]),
        kind=draw.choice(["request", "request", "history"]),
        **names | draw.choice([{}, {"team": "big"}]),
    )


@pytest.mark.parametrize("seed", range(4))
def test_every_table_adds_up(books, seed):
    draw = random.Random(seed)
    for per_usd in (7.1, 6.3):
        books.configure(currency={"code": "CNY", "per_usd": per_usd})
        books.add(*(random_entry(draw) for _ in range(250)))
    for filters, compared in (({}, None), ({"team": "big"}, date(2027, 1, 13))):
        shown = view(books, compared, ["tag:customer"], **filters)
        totals, change = shown["totals"], shown["change"]
        assert list(shown["breakdowns"]) == shown["groupings"]
        assert all(rows[-1]["is_rest"] for rows in map(shown["breakdowns"].get, ("app", "user")))
        for rows in (*shown["breakdowns"].values(), shown["days"]):
            for name in ("cost", "baseline", "saved", "requests", "unpriced"):
                assert totals[name] == total(rows, name)
        assert totals["saved"] == total(shown["policies"], "saved")
        assert change["after"] - change["before"] == total(change["drivers"], "change")
        for row in change["drivers"]:
            parts = row["volume"] + row["size"] + row["price"] + row["exchange_rate"]
            assert row["change"] == pytest.approx(parts)


def test_an_amount_keeps_its_booked_rate_in_every_panel(books):
    apps = {"shop": {"team": "web", "budget": {"monthly": 100}}}
    for days, per_usd in ((2, 7), (1, 8)):
        books.configure(currency={"code": "CNY", "per_usd": per_usd})
        books.add(entry(NOON - days * DAY - 3600, team="web"))
    books.configure(currency={"code": "CNY", "per_usd": 10}, apps=apps)
    shown = view(books)
    change, [budget], [team] = shown["change"], shown["budgets"], shown["breakdowns"]["team"]
    assert [day["cost"] for day in shown["days"][-3:-1]] == [change["before"], change["after"]]
    assert (budget["spent"], team["cost"], shown["month"]["spent"]) == (15, 15, 15)
    assert (budget["used_percent"], change["drivers"][0]["cause"]) == (20, "exchange_rate")
    assert view(books, date(2027, 1, 13))["change"]["before"] == 8


def test_unpriced_spend_is_null_and_never_zero(books):
    books.add(entry(NOON - DAY, usd=None, model="new"))
    shown = view(books)
    costs = shown["totals"]["cost"], shown["days"][-2]["cost"], shown["change"]["after"]
    assert (*costs, shown["month"]["spent"]) == (None,) * 4
    books.add(entry())
    shown = view(books)
    rows = [(row["cost"], row["unpriced"]) for row in shown["breakdowns"]["model"]]
    assert (rows, shown["totals"]["cost"]) == ([(1, 0), (None, 1)], 1)


def test_open_alerts_come_first_and_follow_the_filter(books):
    books.add(entry(team="web"), entry(app="bot", team="care", model="cheap"))
    usual = {"kind": "k", "severity": "warning", "summary": "", "resolved": None}
    rows = [
        usual | {"id": "old", "app": "shop", "started": NOON - 40 * DAY},
        usual | {"id": "bot", "app": "bot", "started": NOON - DAY},
        usual | {"id": "disk", "app": "", "started": NOON - 9 * DAY, "severity": "critical"},
        *(
            usual | {"id": "past", "app": "shop", "started": NOON - n, "resolved": NOON}
            for n in range(60)
        ),
    ]
    with books.database.connect() as connection:
        connection.execute(tables.alerts.insert(), rows)

    def first_ids(**filters):
        return [row["id"] for row in view(books, **filters)["alerts"][:4]]

    assert first_ids() == ["disk", "bot", "old", "past"]
    for filters in ({"team": "care"}, {"app": "bot"}, {"model": "cheap"}):
        assert first_ids(**filters) == ["disk", "bot"]


def test_budgets_follow_the_filter(books):
    budget = {"budget": {"monthly_usd": 10}}
    apps = {"shop": {"team": "web", **budget}, "bot": {"team": "care", **budget}}
    books.configure(apps=apps, teams={"web": budget, "care": budget})
    books.add(entry(team="web"))

    def owners(**filters):
        return {row["name"] for row in view(books, **filters)["budgets"]}

    assert owners() == {"shop", "web", "bot", "care"}
    assert owners(team="web") == owners(model="strong") == {"shop", "web"}
    assert owners(team="care") == owners(app="bot") == {"bot", "care"}
    assert owners(team="nobody") == set()


def test_a_tag_that_is_asked_for_stays_in_a_period_without_it(books):
    books.add(entry(NOON - 40 * DAY, tags={"customer": "acme"}), entry(usd=2))
    shown = view(books, by=["tag:", "tag:customer"])
    assert [name for name in shown["groupings"] if "tag" in name] == ["tag:customer"]
    assert [(row["name"], row["cost"]) for row in shown["breakdowns"]["tag:customer"]] == [("", 2)]
    assert "tag:customer" not in view(books, by=["tag:customer"], model="strong")["groupings"]
