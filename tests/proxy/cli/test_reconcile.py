import json

import pytest
from openai.types.admin.organization import UsageCostsResponse

from tests.support.books import NOON, at, entry
from tests.support.month_end import run
from tokenweir.reports.reconcile_file import CostFileError, read_costs

DAY = 86_400
UPSTREAMS = {
    "oa": {"base_url": "http://127.0.0.1:1", "vendor": "openai"},
    "an": {"base_url": "http://127.0.0.1:2", "kind": "anthropic", "models": ["claude-*"]},
}


def cost(item, usd, **more):
    amount = {"value": usd, "currency": "usd"}
    return {"object": "organization.costs.result", "amount": amount, "line_item": item, **more}


def openai(*days, first=13, has_more=False):
    starts = [int(at(f"2027-01-{first + n}")) for n in range(len(days))]
    data = [
        {"object": "bucket", "start_time": start, "end_time": start + DAY, "results": results}
        for start, results in zip(starts, days, strict=True)
    ]
    page = {"object": "page", "data": data, "has_more": has_more, "next_page": None}
    UsageCostsResponse.model_validate(page)
    return page


def anthropic(*results, end="2027-01-14T00:00:00Z"):
    bucket = {"starting_at": "2027-01-13T00:00:00Z", "ending_at": end, "results": results}
    return {"data": [bucket], "has_more": False}


def call(model="m", upstream="oa", **fields):
    return entry(model=model, upstream=upstream, **fields)


@pytest.fixture
def reconcile(books, tmp_path):
    def reconcile(page, *options, **settings):
        (tmp_path / "costs.json").write_text(json.dumps(page))
        settings = {"upstreams": UPSTREAMS} | settings
        return run(books, "reconcile", tmp_path / "costs.json", *options, **settings)

    return reconcile


def rows_of(outcome, *names):
    return [tuple(row[name] for name in names) for row in json.loads(outcome.stdout)["rows"]]


def test_days_are_the_vendors_and_other_upstreams_stay_out(books, reconcile):
    books.configure(timezone="Asia/Shanghai")
    books.add(
        call(time=at("2027-01-13 23:59:59")),
        call(time=at("2027-01-14"), usd=2),
        call(upstream="an", usd=50),
    )
    page = openai([cost("m-2026-08-06, input", 0.4), cost("m, output", 0.6)], [cost("m, input", 2)])
    outcome = reconcile(page, "--format", "json", timezone="Asia/Shanghai")
    assert rows_of(outcome, "day", "model", "ledger_usd", "causes") == [
        ("2027-01-13", "m", 1, []),
        ("2027-01-14", "m", 2, []),
    ]
    assert "agrees" in reconcile(page).stdout
    chosen = reconcile(page, "--format", "json", "--upstream", "an")
    assert rows_of(chosen, "ledger_usd") == [(50,), (0,)]
    assert "choose from: oa, an" in reconcile(page, "--upstream", "typo").stderr
    assert "--upstream" in reconcile(page, upstreams=books.where["upstreams"]).stderr


def test_each_gap_gets_its_cause(books, reconcile):
    books.add(
        *(call("cheaper"), call("dearer"), call("busier"), call("absent"), call("unclear")),
        *(call("new", usd=None), call("guessed", is_estimated=True), call("local", usd=0)),
    )
    page = openai(
        [
            cost("cheaper, input", 0.8),
            cost("dearer, input", 2, quantity=1000, quantity_unit="tokens"),
            cost("busier, input", 2, quantity=2000, quantity_unit="tokens"),
            *(cost(f"{model}, input", 1.5) for model in ("new", "guessed", "direct", "unclear")),
            cost("web search tool calls", 3),
        ]
    )
    outcome = reconcile(page, "--format", "json")
    assert dict(rows_of(outcome, "model", "causes")) == {
        "cheaper": ["price"],
        "dearer": ["price"],
        "busier": ["bypassed"],
        "direct": ["bypassed"],
        "unclear": ["bypassed", "price"],
        "absent": ["not_billed"],
        "new": ["unpriced"],
        "guessed": ["estimates"],
        "(web search tool calls)": ["fees"],
    }
    assert dict(rows_of(outcome, "model", "ledger_usd"))["new"] is None
    assert json.loads(outcome.stdout)["totals"]["gap_usd"] == 7.8
    assert "1.50 unpriced 1.50 unpriced" in " ".join(reconcile(page).stdout.split())


def test_a_steady_ratio_is_a_price_and_a_jump_is_other_traffic(books, reconcile):
    books.add(*(call(time=NOON + n * DAY, usd=n + 1) for n in range(4)))
    page = openai(*([cost("m, input", usd)] for usd in (1.1, 2.2, 3.3, 9)))
    causes = rows_of(reconcile(page, "--format", "json"), "causes")
    assert causes == [(["price"],)] * 3 + [(["bypassed"],)]


def test_anthropic_bills_in_cents_under_dated_names(books, reconcile):
    books.add(call("claude-sonnet-4-0", "an", usd=1.2345))
    page = anthropic({"amount": "123.45", "currency": "USD", "model": "claude-sonnet-4-20250514"})
    outcome = reconcile(page, "--format", "json")
    assert rows_of(outcome, "vendor_usd", "gap_usd") == [(1.2345, 0)]


def test_a_file_without_models_is_compared_by_day_and_has_more_warns(books, reconcile):
    books.add(call("a"), call("b"))
    outcome = reconcile(openai([cost(None, 2)], has_more=True), "--format", "json")
    assert rows_of(outcome, "model", "gap_usd") == [("(all models)", 0)]
    assert "line_item" in outcome.stderr and "has_more" in outcome.stderr


def test_pruned_rows_are_not_blamed_on_other_traffic(books, reconcile):
    books.add(call())
    books.database.prune(NOON + 100 * DAY, 62)
    outcome = reconcile(openai([cost("m, input", 1)]), "--format", "json")
    assert rows_of(outcome, "ledger_usd", "causes") == [(None, ["rows_gone"])]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_pages_come_as_an_array_or_as_lines_and_count_once(encoding):
    pages = [openai([cost("m, input", 1)], has_more=True), openai([cost("m, input", 2)], first=14)]
    for text in (json.dumps(pages, indent=1), "\r\n".join(map(json.dumps, pages))):
        costs = read_costs(text.encode(encoding))
        assert ([line.cost for line in costs.lines], costs.warnings) == ([10**9, 2 * 10**9], [])
    twice = read_costs(json.dumps(pages * 2).encode(encoding))
    assert (len(twice.lines), "counted once" in twice.warnings[0]) == (2, True)


def test_anthropics_analytics_entries_are_read():
    times = {"starting_at": "2027-01-13T00:00:00Z", "ending_at": "2027-01-14T00:00:00Z"}
    amounts = {"amount": "90", "list_amount": "100", "currency": "USD"}
    data = [times | {"group": {"model": model}, "cost": amounts} for model in "ab"]
    lines = read_costs(json.dumps({"data": data}).encode()).lines
    assert [(e.model, e.cost, e.list_cost) for e in lines] == [(m, 9e8, 1e9) for m in "ab"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "covers no day"),
        (b"date,cost\n", "line 1 is not JSON"),
        (b"\x80\x81\x82\x83", "not JSON"),
        ({"rows": []}, "no `data` list"),
        ({"error": {"message": "no"}}, "admin key"),
        ({"data": [1]}, "wrong kind"),
        ({"data": [{"id": "m"}]}, "no `start_time`"),
        (anthropic({"amount": "NaN"}), "wrong kind"),
        (anthropic({"amount": "1", "model": 5}), "wrong kind"),
        (anthropic({"amount": "1", "currency": "EUR"}), "only USD"),
        (anthropic({"output_tokens": 5}), "usage, and no costs"),
        (anthropic(end="2027-02-01T00:00:00Z"), "not UTC days"),
        ([anthropic(), openai([])], "mixes"),
        ([anthropic(), anthropic({"amount": "1"})], "twice"),
    ],
)
def test_another_shape_gets_a_clear_error(content, message):
    with pytest.raises(CostFileError, match=message):
        read_costs(content if isinstance(content, bytes) else json.dumps(content).encode())


def test_files_as_curl_and_scripts_save_them():
    page = openai([cost("m, input", 1)], [cost("m, input", 2)])
    plain = json.dumps(page)
    headers = "HTTP/1.1 200 Connection established\r\n\r\nHTTP/2 200 \r\nx-id: {1}\r\n\r\n"
    for text in (headers + plain, (headers + plain) * 2, json.dumps(page["data"])):
        assert read_costs(text.encode()).lines == read_costs(plain.encode()).lines


def test_a_dash_reads_standard_input(books):
    books.add(call())
    page = json.dumps(openai([cost("m, input", 1)]))
    assert "agrees" in run(books, "reconcile", "-", input=page, upstreams=UPSTREAMS).stdout
