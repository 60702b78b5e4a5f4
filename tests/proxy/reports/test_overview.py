from datetime import date

import pytest

from tests.support.books import NOON, entry
from tokenweir.reports.overview import overview
from tokenweir.reports.selection import Selection

DAY = 86_400


def view(books):
    with books.queries() as queries:
        return overview(queries, Selection(date(2027, 1, 1), date(2027, 1, 13)), NOON, None)


def test_an_empty_ledger_has_no_forecast(books):
    shown = view(books)
    assert (shown["month"], shown["costliest"]) == ({"spent": 0, "forecast": None}, [])


def test_the_forecast_goes_on_at_the_pace_of_whole_days(books):
    books.add(*(entry(NOON - days * DAY, usd=10) for days in range(1, 4)), entry(usd=1))
    assert view(books)["month"] == {"spent": 31, "forecast": pytest.approx(31 + 18.5 * 10)}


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
