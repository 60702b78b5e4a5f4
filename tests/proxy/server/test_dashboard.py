"""What the dashboard shows as its period, its connection and its paper change, in real Chromium."""

import re
import time
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.async_api import expect

from tests.support.books import NOON, entry
from tests.support.browser import chromium_page, sign_in  # noqa: F401
from tests.support.clock import Clock
from tests.support.vendor import failing
from tokenweir.ledger import LedgerError, tables

DAY = 86_400
LONG = "customer-platform-engineering-and-operations-europe-middle-east-"


@pytest.fixture
def clock():
    clock = Clock()
    clock.ahead = NOON - time.time()
    return clock


@pytest.fixture
async def proxy(start_proxy, clock):
    return await start_proxy(clock=clock)


async def visit(page, proxy, query="", *entries):
    for each in entries:
        proxy.services.ledger(each)
    await sign_in(page, proxy.client.make_url(f"/dashboard{query}"), proxy.admin_token)
    await expect(page.locator("#scope")).to_contain_text("as of")


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


@pytest.mark.parametrize("delay_ms", [333, 1100])
async def test_a_typed_date_is_one_step_of_history(page, proxy, delay_ms):
    await visit(page, proxy, "", entry())
    steps = await page.evaluate("history.length")
    await page.locator("#from").press_sequentially("12082026", delay=delay_ms)
    await expect(page.locator("#period")).to_have_text("Dec 8, 2026 to Jan 13, 2027")
    await expect(page.locator("#download")).to_have_attribute("href", re.compile("from=2026-12-08"))
    assert await page.evaluate("history.length") == steps + 1
    await page.go_back()
    await expect(page.locator("#from")).to_have_value("2026-12-15")


async def test_a_drill_down_link_shows_the_same_days_tomorrow(page, proxy, clock):
    await visit(page, proxy, "", entry(team="web"))
    await page.get_by_role("button", name="web").click()
    clock.ahead += DAY
    await page.context.clear_cookies()
    await sign_in(page, page.url, proxy.admin_token)
    await expect(page.locator("#period")).to_have_text("Dec 15, 2026 to Jan 13, 2027")
    await expect(page.locator("#change-title")).to_have_text("Why Jan 12 changed")


async def test_every_url_of_the_api_works(page, proxy):
    await visit(page, proxy, "", entry())
    for query, period in {
        "?month=last": ("2026-12-01", "2026-12-31"),
        "?days=7": ("2027-01-07", "2027-01-13"),
        "/?days=2&to=2027-01-05": ("2027-01-04", "2027-01-05"),
        "?to=2027-01-05&by=day,model&format=json": ("2027-01-01", "2027-01-05"),
        "?month=2027-01&by=user&model=strong": ("2027-01-01", "2027-01-31"),
    }.items():
        await page.goto(str(proxy.client.make_url(f"/dashboard{query}")))
        await expect(page.locator("#from")).to_have_value(period[0])
        await expect(page.locator("#to")).to_have_value(period[1])
        async with page.expect_download() as download:
            await page.click("#download")
        assert (await download.value).suggested_filename == "spend-{}-to-{}.csv".format(*period)


async def test_the_page_refreshes_marks_old_figures_and_recovers(page, proxy):
    await page.clock.install()
    await visit(page, proxy, "", entry())
    proxy.services.ledger(entry())
    await page.clock.fast_forward(61_000)
    await expect(page.locator("#figures")).to_contain_text("$2.00")
    await page.route("**/api/overview*", lambda route: route.abort())
    await page.clock.fast_forward(61_000)
    await expect(page.locator("#failure")).to_contain_text("reached. The figures below are old")
    await page.select_option("#preset", "days-7")
    await expect(page.locator("#figures")).to_be_hidden()
    assert await page.locator("#download").get_attribute("href") is None
    await page.unroute("**/api/overview*")
    await page.clock.fast_forward(6_000)
    await expect(page.locator("#period")).to_have_text("Jan 7, 2027 to Jan 13, 2027")
    await expect(page.locator("#failure")).to_be_hidden()


async def test_reversed_dates_are_explained_and_can_be_mended(page, proxy):
    await visit(page, proxy, "", entry())
    await page.fill("#from", "2027-02-01")
    await expect(page.locator("#failure")).to_contain_text("must be on or before")
    await expect(page.locator("#figures")).to_be_hidden()
    await page.reload()
    await expect(page.locator("#from")).to_have_value("2027-02-01")
    await page.select_option("#preset", "days-7")
    await expect(page.locator("#figures")).to_be_visible()


async def test_a_ledger_that_is_behind_is_named(page, proxy, monkeypatch):
    def refuse(*_):
        raise LedgerError("the database is read-only")

    monkeypatch.setattr(proxy.services.ledger.database(), "write", refuse)
    await visit(page, proxy, "", entry())
    await expect(page.locator("#warnings")).to_contain_text(re.compile("is behind.*read-only"))
    await expect(page.locator("#welcome")).to_be_hidden()


async def test_an_empty_ledger_gives_the_base_url(page, proxy):
    await visit(page, proxy)
    await expect(page.locator("#welcome pre")).to_have_text(str(proxy.client.make_url("/v1")))
    await expect(page.locator("#figures")).to_be_hidden()


async def test_unpriced_calls_and_losses_are_worded_plainly(page, proxy):
    loss = entry(direct_usd=0.27, saved={"history": -730_000_000})
    await visit(page, proxy, "?by=model", entry(usd=None, model="new"), loss)
    spent = page.locator("#breakdown td.amount")
    await expect(spent).to_have_text(["$1.00", "unpriced", "$1.00+ 1 unpriced call"])
    words = await page.inner_text("main")
    assert "1 call has" in words and "-$0.73" in words
    assert not re.search(r"\b1 (calls|requests)|\$-|–%|None%|null|undefined|NaN|false", words)


async def test_a_tag_has_a_tab_and_a_csv(page, proxy):
    await visit(page, proxy, "", entry(usd=2, tags={"customer": "acme"}, upstream="a"), entry())
    names = page.locator("#breakdown td.name")
    await page.get_by_role("tab", name="By upstream").click()
    await expect(names).to_have_text(["a", "(none)", "Total"])
    await page.get_by_role("tab", name="By tag customer").click()
    await expect(names).to_have_text(["acme", "(none)", "Total"])
    assert query_of(await page.locator("#download").get_attribute("href"))["by"] == "tag:customer"


@pytest.mark.parametrize(("media", "width"), [("screen", 390), ("screen", 800), ("print", 703)])
async def test_amounts_and_long_names_stay_in_view(page, proxy, media, width):
    names = [f"{LONG}{n}" for n in range(63)]
    calls = [entry(NOON - DAY, 12_345, team=n, app=n, model=n) for n in names]
    await visit(page, proxy, "?by=app", *calls)
    await page.set_viewport_size({"width": width, "height": 800})
    await page.emulate_media(media=media)
    await expect(page.locator("#breakdown tbody tr").last).to_contain_text("All others$160,485.00")
    await expect(page.locator("#change tbody tr").last).to_contain_text("58 others")
    await page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
    clipped = """nodes => nodes.filter(node => node.scrollWidth > node.clientWidth + 1
        || node.getBoundingClientRect().right
            > node.closest("section").getBoundingClientRect().right
    ).map(node => node.textContent)"""
    assert await page.locator(".amount, .link, .name").evaluate_all(clipped) == []
    if media == "print":
        await expect(page.locator(".meter").first).to_have_css("print-color-adjust", "exact")


async def test_a_lookup_has_the_headers_digits_the_status_and_a_reason(page, proxy, vendor):
    async def look_up(request_id):
        await page.fill("#request-id", request_id)
        await page.press("#request-id", "Enter")
        await expect(page.locator("#request h3")).to_have_text(request_id)
        shown = await page.inner_text("#request")
        await page.keyboard.press("Escape")
        return shown

    held_out = entry(usd=0.01481, cohort=-1, vendor_request_id="req_9", tags={"customer": "acme"})
    short = entry(tokens=20)
    skipped = await proxy.chat(headers={"x-tokenweir-skip": "all"})
    vendor.answer = failing(400)
    refused = await proxy.chat()
    await visit(page, proxy, "", held_out, short)
    shown = await look_up(held_out.request_id)
    assert all(each in shown for each in ("$0.01481,", "held out", "req_9", "customer=acme"))
    assert "too short" in await look_up(short.request_id)
    shown = await look_up(skipped.headers["x-tokenweir-request-id"])
    assert f"${skipped.headers['x-tokenweir-cost-usd']}," in shown and "x-tokenweir-skip" in shown
    assert "400 from vendor" in await look_up(refused.headers["x-tokenweir-request-id"])


async def test_an_open_alert_is_at_the_top_of_its_own_apps_page(page, proxy):
    alert = {"id": "a", "kind": "k", "severity": "critical", "app": "shop", "started": NOON}
    with proxy.services.ledger.database().connect() as connection:
        connection.execute(tables.alerts.insert().values(**alert, summary="Spend ran away."))
    await visit(page, proxy, "", entry(team="web"), entry(app="bot", team="care"))
    await expect(page.locator("#open-alerts").get_by_text("Spend ran away.")).to_be_in_viewport()
    await page.get_by_role("button", name="care").click()
    await expect(page.locator("#open-alerts")).to_be_hidden()


@pytest.mark.parametrize(("resolved", "notes"), [(50, 0), (51, 1)])
async def test_alerts_that_are_left_out_are_mentioned(page, proxy, resolved, notes):
    alert = {"kind": "k", "severity": "critical", "app": "shop", "started": NOON, "summary": "Up."}
    rows = [alert | {"id": str(n), "resolved": NOON if n else None} for n in range(resolved + 1)]
    with proxy.services.ledger.database().connect() as connection:
        connection.execute(tables.alerts.insert(), rows)
    await visit(page, proxy, "", entry())
    await expect(page.locator("#alerts .badge")).to_have_count(51)
    await expect(page.get_by_text("Older resolved alerts")).to_have_count(notes)


async def test_stopped_bets_follow_the_filter(proxy, monkeypatch):
    async def every_app(_, apps):
        return list(apps)

    monkeypatch.setattr("tokenweir.server.admin.stopped_bets", every_app)
    proxy.services.ledger(entry(team="web"))
    proxy.services.ledger(entry(app="bot", team="care"))
    answer = await proxy.client.get("/api/overview?team=care")
    assert (await answer.json())["stopped_bets"] == ["bot"]


async def test_less_than_a_yen_is_not_zero(page, start_proxy, clock):
    proxy = await start_proxy(clock=clock, currency={"code": "JPY", "per_usd": 150})
    await visit(page, proxy, "", entry(usd=0.002))
    await expect(page.locator("#breakdown td.amount")).to_have_text("¥0.3")


async def test_names_can_be_told_from_labels_and_from_each_other(page, proxy):
    teams = [None, "(none)", "Total", "a b", "a  b", "a b "]
    await visit(page, proxy, "", *(entry(usd=9 - n, team=team) for n, team in enumerate(teams)))
    for width in (1280, 390):
        await page.set_viewport_size({"width": width, "height": 800})
        names = await page.locator("#breakdown td.name").all_inner_texts()
        assert names == ["(none)", '"(none)"', '"Total"', "a b", "a  b", '"a b "', "Total"]


@pytest.mark.parametrize("typed", ["  ", ".", ".."])
async def test_looking_up_no_id_books_no_request(page, proxy, typed):
    await visit(page, proxy, "", entry())
    await page.fill("#request-id", typed)
    await page.press("#request-id", "Enter")
    await expect(page.locator("#request")).to_contain_text("Paste the x-tokenweir-request-id")
    await page.reload()
    await expect(page.locator("#figures").get_by_text("1 request", exact=True)).to_be_visible()


async def test_choosing_the_open_tab_again_is_no_step_of_history(page, proxy):
    await visit(page, proxy, "", entry())
    steps = await page.evaluate("history.length")
    for _ in range(3):
        await page.get_by_role("tab", name="By app").click()
        await expect(page.locator("#panels")).to_have_attribute("aria-busy", "false")
    assert await page.evaluate("history.length") == steps + 1
