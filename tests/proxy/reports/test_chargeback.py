import csv
import io
import json
import random
from datetime import date
from itertools import combinations

import pytest

from tests.support.books import ALWAYS, NOON, entry
from tokenweir.reports.formats import as_csv, as_json, as_table
from tokenweir.reports.selection import GROUPS, WITH_USER, Selection, SelectionError
from tokenweir_policies.core.costs import Usage

DAY = 86_400
DIMENSIONS = {"user", "upstream", "tag:customer", "tag:unused"}


def csv_rows(report):
    return list(csv.DictReader(io.StringIO(as_csv(report).decode("utf-8-sig"))))


def costs(books, by):
    return [(row[by], row["cost_usd"]) for row in books.report(by)["rows"]]


def random_entry(rng):
    pick, names = rng.choice, ["a", "b", "=1", "客", "(other)"]
    usd, saved = pick([None, 0, rng.random(), rng.random()]), rng.randrange(-(10**7), 10**8)
    return entry(
        NOON + rng.randrange(50) * DAY,
        usd=usd,
        direct_usd=usd and usd + saved / 10**9,
        saved={pick(["history", "clean"]): saved} if usd and rng.random() < 0.9 else {},
        shadow_saved=pick([{}, {"routing": 1000}]) if usd else {},
        usage=Usage(*(rng.randrange(1000) for _ in range(5))),
        kind=pick(["request", "request", "history"]),
        is_estimated=rng.random() < 0.1,
        tags={name: pick(names) for name in ("customer", "feature") if rng.random() < 0.7},
        **{name: pick(names[:2]) for name in ("app", "model")},
        **{name: pick([None, *names]) for name in ("team", "scene", "end_user", "session")},
        upstream=pick(["", "east", "west"]),
    )


def is_kept(by, selection):
    if dimensions := DIMENSIONS & set(by):
        return len(dimensions) == 1 and {*by, *selection.filters} - dimensions <= WITH_USER
    return not {"session", "policy"} <= set(by)


@pytest.mark.parametrize("seed", range(3))
def test_for_any_grouping_the_rows_add_up_to_the_total(books, monkeypatch, seed):
    monkeypatch.setattr("tokenweir.ledger.batch.MAX_TAG_VALUES", 1)
    monkeypatch.setattr("tokenweir.reports.queries.MAX_SESSIONS", 3)
    rng = random.Random(seed)
    before_the_upgrade = books.batch(*(random_entry(rng) for _ in range(20)))
    del before_the_upgrade.totals["daily_groups"]
    books.database.write([before_the_upgrade])
    for rate in (7.1, 6.83):
        books.configure(currency={"code": "CNY", "per_usd": rate})
        books.add(*(random_entry(rng) for _ in range(100)))

    names = sorted({*GROUPS, *DIMENSIONS})
    groupings = [*combinations(names, 1), *combinations(names, 2)]
    for by in [*groupings, *(rng.sample(names, rng.randint(3, 5)) for _ in range(30))]:
        days = date(2027, 1, rng.randint(1, 31)), date(2027, rng.randint(2, 3), rng.randint(1, 28))
        selection = Selection(*days, rng.choice([{}, {}, {"app": "a"}, {"team": ""}]))
        if not is_kept(by, selection):
            continue
        report = books.report(*by, selection=selection)
        totals, rows = (json.loads(as_json(report))[part] for part in ("totals", "rows"))
        measures = totals.keys() & rows[0].keys() - {"saved_percent"}
        if "policy" in by:
            measures.remove("requests")
        else:
            assert {"cost_cny", "cached_tokens", "written_tokens", "reasoning_tokens"} <= measures
        lines = csv_rows(report)
        for name in measures:
            total = pytest.approx(totals[name] or 0, abs=1e-6)
            assert sum(row[name] or 0 for row in rows) == total, (by, name)
            assert sum(float(r[name]) for r in lines if r[name] != "unpriced") == total, (by, name)


def test_totals_outlive_the_rows_and_untagged_spend_has_a_row_each_day(books):
    acme = {"customer": "acme"}
    books.add(entry(usd=4, tags=acme, upstream="east"), entry(usd=2), entry(NOON + DAY))
    with books.database.connect() as connection:
        connection.exec_driver_sql("DELETE FROM requests")
    assert costs(books, "tag:customer") == [("acme", 4), ("", 3)]
    assert costs(books, "upstream") == [("east", 4), ("", 3)]
    rows = [(r["day"], r["cost_usd"]) for r in books.report("day", "tag:customer")["rows"]]
    assert rows == [("2027-01-13", 4), ("2027-01-13", 2), ("2027-01-14", 1)]
    with pytest.raises(SelectionError, match="tag:customer are not kept by model"):
        books.report("tag:customer", "model")


def test_tag_names_follow_the_selection(books):
    books.add(entry(tags={"b": "1", "a_b": "1"}), entry(NOON + DAY, app="desk", tags={"客": "1"}))
    with books.queries() as queries:
        assert queries.tag_names(ALWAYS) == ["a_b", "b", "客"]
        assert queries.tag_names(ALWAYS.over(date(2027, 1, 14), ALWAYS.last)) == ["客"]
        for filters, names in (({"app": "shop"}, ["a_b", "b"]), ({"model": "strong"}, [])):
            assert queries.tag_names(Selection(ALWAYS.first, ALWAYS.last, filters)) == names
    assert "tag:a_b" in as_table(books.report("tag:a_b"), "").decode()


def test_names_and_values_are_bounded(books, monkeypatch):
    monkeypatch.setattr("tokenweir.ledger.batch.MAX_TAG_NAMES", 1)
    monkeypatch.setattr("tokenweir.ledger.batch.MAX_TAG_VALUES", 1)
    books.add(*(entry(tags={"first": value, "second": value}) for value in "abc"))
    assert costs(books, "tag:first") == [("(other)", 2), ("a", 1)]
    assert costs(books, "tag:second") == [("", 3)]


def test_an_unpriced_model_is_never_shown_as_free(books):
    books.configure(currency={"code": "CNY", "per_usd": 7})
    books.add(entry(usd=None, model="new"))
    assert books.report("model")["totals"]["cost_usd"] is None
    books.add(entry(usd=2), entry(usd=0, model="free"))
    report = books.report("model")
    amounts = {r["model"]: (r["cost_usd"], r["cost_cny"], r["saved_usd"]) for r in report["rows"]}
    assert amounts == {"strong": (2, 14, 0), "free": (0, 0, 0), "new": (None, None, None)}
    assert [row["cost_usd"] for row in csv_rows(report)] == ["2", "0", "unpriced"]
    table = as_table(report, "Spend").decode()
    [line] = (line for line in table.splitlines() if line.startswith(" new"))
    assert "unpriced" in line and "0.00" not in line
    assert "of 1 call with no known price" in table


def test_a_day_or_team_has_one_amount_after_the_rate_changes(books):
    for rate in (7, 8):
        books.configure(currency={"code": "CNY", "per_usd": rate})
        books.add(entry(team="care", end_user="ann", session="s", tags={"customer": "acme"}))
    books.configure(currency={"code": "CNY", "per_usd": 9})
    for by in ("day", "team", "user", "session", "upstream", "tag:customer", "tag:unused"):
        report = books.report(by)
        assert [row["cost_cny"] for row in (*report["rows"], report["totals"])] == [15, 15]


def test_a_tag_stays_text_in_csv(books):
    books.add(entry(tags={"customer": "=1+1"}))
    assert csv_rows(books.report("tag:customer"))[0]["tag:customer"] == "'=1+1"


def test_a_holdout_with_nothing_to_compare_is_worded_plainly(books):
    books.add(entry(usd=0, cohort=1))
    table = as_table(books.report(), "Spend").decode()
    assert "1 request," in table and "None" not in table
