from datetime import date

import pytest

from tests.support.books import NOON, at, entry
from tokenweir.reports.selection import Selection, SelectionError, select

DAY = 86_400


def column(report, *names):
    return [tuple(row[name] for name in names) for row in report["rows"]]


def test_each_team_and_what_it_saved(books):
    books.add(
        entry(usd=2, direct_usd=5, team="care", saved={"history": 3 * 10**9}),
        entry(usd=1, direct_usd=0, team="care", kind="history", saved={"history": -(10**9)}),
        entry(usd=4, team="legal"),
    )
    report = books.report("team")
    assert column(report, "team", "requests", "cost_usd", "saved_usd") == [
        ("legal", 1, 4, 0),
        ("care", 1, 3, 2),
    ]
    assert (report["totals"]["cost_usd"], report["totals"]["baseline_usd"]) == (7, 9)
    assert column(books.report("policy"), "policy", "saved_usd") == [("history", 2)]


def test_an_unpriced_call_is_flagged_and_not_free(books):
    books.add(entry(), entry(usd=None, model="unknown"))
    report = books.report("model")
    assert column(report, "model", "unpriced") == [("strong", 0), ("unknown", 1)]
    assert "no known price" in report["notes"][0]


def test_sessions_add_up_to_the_total(books):
    books.add(entry(session="a"), entry(session="a"), entry(usd=5, session="b"), entry(usd=3))
    assert [cost for (cost,) in column(books.report("session"), "cost_usd")] == [5, 2, 3]


def test_a_day_keeps_its_rate(books):
    for days, rate in enumerate((7, 8)):
        books.configure(currency={"code": "CNY", "per_usd": rate})
        books.add(entry(NOON + days * DAY))
    assert column(books.report("day"), "cost_usd", "cost_cny") == [(1, 7), (1, 8)]
    assert column(books.report("month"), "month", "cost_cny") == [("2027-01", 15)]


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Asia/Shanghai", "2027-01-31"),
        ("Asia/Kathmandu", "2027-01-31"),
        ("America/New_York", "2027-03-14"),  # 23 hours
        ("America/New_York", "2027-11-07"),  # 25 hours
    ],
)
def test_a_day_runs_from_local_midnight_to_local_midnight(books, zone, day):
    books.configure(timezone=zone)
    first, last = at(f"{day} 00:00:00", zone), at(f"{day} 23:59:59", zone)
    books.add(entry(first - 1, usd=1), entry(first, usd=2), entry(last, usd=4), entry(last + 1, 8))
    rows = column(books.report("day"), "day", "cost_usd")
    assert ([cost for _, cost in rows], rows[1][0]) == ([1, 6, 8], day)


def test_a_filter_is_text(books):
    name = "x' OR '1'='1"
    books.add(entry(scene=name), entry(scene="other"))
    only = Selection(date(2027, 1, 1), date(2027, 1, 31), {"scene": name})
    assert books.report(selection=only)["totals"]["requests"] == 1


@pytest.mark.parametrize(
    ("given", "first", "last"),
    [
        ({}, "2027-01-01", "2027-01-13"),
        ({"month": "last"}, "2026-12-01", "2026-12-31"),
        ({"month": "2028-02"}, "2028-02-01", "2028-02-29"),
        ({"days": "7"}, "2027-01-07", "2027-01-13"),
    ],
)
def test_periods(given, first, last):
    selection = select(given, date(2027, 1, 13))
    assert (str(selection.first), str(selection.last)) == (first, last)


@pytest.mark.parametrize(
    "given", [{"from": "yesterday"}, {"month": "13"}, {"from": "2028-01-01"}, {"app": "a\0"}]
)
def test_a_bad_period_is_named(given):
    with pytest.raises(SelectionError):
        select(given, date(2027, 1, 13))


@pytest.mark.parametrize(
    ("first", "last", "usd"),
    [
        ("01-01", "03-31", 63),
        ("01-11", "03-15", 30),
        ("02-01", "02-28", 12),
        ("02-05", "02-25", 12),
        ("02-11", "02-28", 8),
        ("01-15", "02-15", 6),
    ],
)
def test_people_are_reported_for_any_days_after_their_rows_are_gone(books, first, last, usd):
    days = [f"2027-0{month}-{day} 12:00" for month in (1, 2, 3) for day in (10, 20)]
    books.add(*(entry(at(day), usd=2**n, end_user="u1") for n, day in enumerate(days)))
    with books.database.connect() as connection:
        connection.exec_driver_sql("DELETE FROM requests")
    selection = Selection(*(date.fromisoformat(f"2027-{day}") for day in (first, last)))
    for by in (["user"], ["month", "user"], ["day", "app", "user"]):
        rows = books.report(*by, selection=selection)["rows"]
        assert ({row["user"] for row in rows}, sum(r["cost_usd"] for r in rows)) == ({"u1"}, usd)


def test_labels_are_bounded_and_key_holders_are_always_kept(books, monkeypatch):
    monkeypatch.setattr("tokenweir.ledger.batch.MAX_NAMES", 1)
    holder = entry(usd=5, end_user="u1", allowance="u1", named_by="key")
    books.add(*(entry(end_user=name) for name in "abc"), holder)
    rows = [(row["user"], row["cost_usd"]) for row in books.report("user")["rows"]]
    assert rows == [("u1", 5), ("(other)", 2), ("a", 1)]
    with pytest.raises(SelectionError, match="not kept by model"):
        books.report("user", "model")


def test_a_report_says_when_a_name_matches_nothing(books):
    assert books.report("app")["notes"] == ["No call matches these dates and filters."]
    books.add(entry())
    assert books.report("app")["notes"] == []
    [note] = books.report("tag:Customer")["notes"]
    assert "has the tag `Customer`" in note
