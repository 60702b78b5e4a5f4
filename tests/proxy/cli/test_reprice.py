import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from tests.support.books import ALWAYS, NOON, entry
from tests.support.month_end import run
from tokenweir.apis.usage import ReportedUsage
from tokenweir.ledger import LedgerError, corrections, tables
from tokenweir.ledger.columns import TOTALS
from tokenweir.reports.reprice import plan_repricing
from tokenweir.upstreams.charges import price_call
from tokenweir.upstreams.upstream import Upstream
from tokenweir.util.labels import OTHER
from tokenweir_policies.core.costs import Usage

# A call of 1,000 tokens costs $1, or $4 at the fallback price.
PRICES = {
    "prices": {"new": {"input": 1000, "output": 1000}},
    "fallback_price": {"input": 4000, "output": 4000},
}
DAY = 86_400


def call(usd=None, **fields):
    return entry(usd=usd, **{"model": "new", "upstream": "u"} | fields)


def reprice(books, *options, **settings):
    return run(books, "reprice", "--month", "2027-01", *options, **PRICES | settings)


def contents(books):
    with books.database.connect() as connection:
        return {
            name: sorted(connection.execute(sa.select(tables.metadata.tables[name])), key=repr)
            for name in ("requests", *TOTALS)
        }


def as_if_booked(books, entries):
    """Empties the ledger, and returns what it holds once these are booked in it."""
    with books.database.connect() as connection:
        for name in ("requests", *TOTALS):
            connection.execute(sa.delete(tables.metadata.tables[name]))
    books.add(*entries)
    return contents(books)


def plan(books):
    books.configure(**PRICES)
    with books.database.connect() as connection:
        return plan_repricing(connection, books.config, ALWAYS).corrections


def apply(books, planned):
    with books.database.connect() as connection:
        corrections.apply(connection, books.config, planned)


def test_every_table_is_as_if_the_price_had_been_known(books):
    pick, usd, pairs = random.Random(17).choice, 10**9, []
    people = [
        {},
        {"allowance": ""},
        {"end_user": "ada"},
        {"end_user": "bo", "named_by": "key", "allowance": "bo"},
        {"end_user": "late", "allowance": OTHER},
    ]
    for _ in range(150):
        right = call(
            1,
            time=NOON + pick(range(6)) * DAY / 4,
            team=pick([None, "t"]),
            cohort=pick([None, -1, 2]),
            tags=pick([{}, {"customer": "acme"}, {"customer": "zed", "feature": "search"}]),
            tools=pick([(), ("look",)]),
            **pick(people),
        )
        saving = replace(right, baseline=3 * usd, saved={"clean": 2 * usd}, policies={"clean": "x"})
        fallback = replace(saving, cost=4 * usd, baseline=12 * usd, saved={"clean": 8 * usd})
        own = replace(right, kind="history", baseline=0, saved={"history": -usd})
        cases = [
            (right, right),
            (replace(right, cost=None, baseline=None), right),
            (replace(fallback, is_estimated=True), saving),
            (replace(own, cost=None, saved={}), own),
        ]
        pairs.append(pick(cases))
    # The config has another time zone and currency by the time of the repricing.
    books.configure(timezone="Asia/Shanghai", currency={"code": "CNY", "per_usd": 7.1})
    expected = as_if_booked(books, [right for _, right in pairs])
    as_if_booked(books, [wrong for wrong, _ in pairs])
    assert "Repriced" in reprice(books, "--yes").stdout
    assert contents(books) == expected
    assert reprice(books, "--yes").stdout == "There is nothing to reprice.\n"
    assert contents(books) == expected


@pytest.mark.parametrize("answer", ["n\n", ""])
def test_the_change_is_shown_and_waits_for_a_yes(books, answer):
    books.add(call())
    before, refused = contents(books), reprice(books, input=answer)
    assert "2027-01 new unpriced 1 unpriced 1.000000" in " ".join(refused.stdout.split())
    assert (refused.exit_code, contents(books)) == (1, before)
    assert "Repriced 1 call." in reprice(books, input="y\n").stdout


def test_it_says_what_it_cannot_reprice(books):
    books.add(call(time=NOON - 5 * DAY), call(4, time=NOON - 5 * DAY, is_estimated=True))
    books.database.prune(NOON, 1)
    books.add(
        *(call(tokens=0), call(model="unknown"), call(upstream="old")),
        *(call(units={"iterations": 2}), call(2.5, is_estimated=True)),
    )
    before, shown = contents(books), reprice(books, "--yes").stdout
    for reason in ("no usage", "no price", "no longer", "several runs", "not at the present"):
        assert reason in shown
    assert shown.count("pruned") == 2
    assert contents(books) == before


def test_a_routed_call_keeps_its_baseline(books):
    routed = {"model": "big", "served_model": "new", "saved": {"routing": 6 * 10**9}}
    books.add(call(4, direct_usd=10, is_estimated=True, **routed))
    reprice(books, "--yes")
    report = books.report("policy")
    assert (report["totals"]["baseline_usd"], report["rows"][0]["saved_usd"]) == (10, 9)


def test_a_call_costs_what_the_proxy_would_charge_now(books):
    reported = {
        "input_tokens": 100,
        "output_tokens": 50,
        "cache_creation_input_tokens": 400,
        "cache_creation": {"ephemeral_1h_input_tokens": 300},
        "server_tool_use": {"web_search_requests": 2},
        "inference_geo": "us",
    }

    def charge():
        upstream, report = Upstream("u", books.config), ReportedUsage(reported=reported)
        return price_call(upstream, "new", report, NOON, Usage, is_batch=True)

    for settings in ({}, {"fallback_price": PRICES["fallback_price"]}):
        books.configure(**settings)
        charge().book_on(booked := call())
        books.add(booked)
    books.where["upstreams"]["u"]["discount"] = 0.2
    planned = plan(books)
    assert [each.after.cost for each in planned] == [charge().cost] * 2


def test_a_plan_that_is_out_of_date_changes_nothing(books):
    books.add(call(), call(time=NOON + 31 * DAY))
    planned = plan(books)
    reprice(books, "--yes")
    before = contents(books)
    with pytest.raises(LedgerError, match="nothing was changed"):
        apply(books, planned)
    assert contents(books) == before


def test_it_is_safe_beside_a_writer_and_another_repricing(books):
    old, new = [call(end_user=f"p{n % 7}") for n in range(200)], [call(2) for _ in range(30)]
    books.add(*old)
    planned = plan(books)
    with ThreadPoolExecutor(3) as pool:
        writing = pool.submit(lambda: [books.add(each) for each in new])
        both = [pool.submit(apply, books, planned) for _ in range(2)]
    writing.result()
    assert sorted(each.exception() is None for each in both) == [False, True]
    priced = [replace(each, cost=10**9, baseline=10**9) for each in old]
    assert contents(books) == as_if_booked(books, priced + new)
