"""The dashboard, in real Chromium."""

import asyncio
import re
import sys
from urllib.parse import quote

import aiohttp
import pytest
from aiohttp import web
from playwright.async_api import expect

from tests.support.browser import chromium_page, sign_in  # noqa: F401
from tests.support.messages import user
from tests.support.processes import free_port
from tests.support.two_models import TRIAL, TwoModels, label
from tokenweir.server.app import PROXY


async def test_the_demo_tells_its_story_and_leaves_nothing_behind(page, tmp_path):
    port = free_port()
    demo = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "tokenweir", "demo", "--port", str(port)),
        cwd=tmp_path,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        await demo.stderr.readuntil(b"/dashboard")
        await page.goto(f"http://127.0.0.1:{port}/dashboard")
        await expect(page.locator("#notice")).to_contain_text("simulated")
        await expect(page.locator("#alerts")).to_contain_text("by larger requests")
        await expect(page.locator("#change tbody tr").first).to_contain_text("contract-review")
        for policy in ("history", "clean", "intents", "routing", "trial"):
            await expect(page.locator("#policies")).to_contain_text(policy)
        states = await page.locator("#trials .badge").all_text_contents()
        assert sorted(states) == ["moved", "rejected"]
        await page.get_by_role("button", name="customer-care").click()
        await expect(page.locator("#breakdown tbody tr")).to_have_text([re.compile("^support")])
        async with page.expect_download() as download:
            await page.click("#download")
        rows = (await (await download.value).path()).read_text("utf-8-sig").splitlines()
        assert len(rows) > 30 and all("customer-care" in row for row in rows[1:])
        await page.locator("#costliest button").first.click()
        await expect(page.locator("#request")).to_contain_text("shortened 1 messages")
    finally:
        demo.terminate()
        assert await demo.wait() == 0
    assert list(tmp_path.iterdir()) == []


async def test_names_stay_text_and_an_unpriced_model_is_named(page, proxy):
    markup = "<img src=x onerror=alert(1)>客服"
    await proxy.chat(headers={"x-tokenweir-scene": quote(markup)}, user=markup)
    await proxy.chat(model=markup)
    await sign_in(page, proxy.client.make_url("/dashboard?by=scene"), proxy.admin_token)
    await expect(page.locator("#breakdown")).to_contain_text(markup)
    await expect(page.locator("#warnings")).to_contain_text(f'"{markup}": {{input: PRICE')
    await page.locator("#costliest button").first.click()
    await expect(page.locator("#request")).to_contain_text(f"End user: {markup}")
    assert await page.locator("img").count() == 0


async def test_a_holdout_and_shadow_savings_have_their_own_places(page, start_proxy):
    proxy = await start_proxy({"cheap_model": "cheap"}, mode="shadow", holdout_percent=0.01)
    await proxy.chat()  # routing waits until the requested model has answered
    await proxy.chat([user("tell me a joke")])
    await sign_in(page, proxy.client.make_url("/dashboard"), proxy.admin_token)
    await expect(page.locator("#figures")).to_contain_text("Would save")
    await expect(page.locator("#holdout")).to_contain_text("too few conversations yet")
    await expect(page.locator("#trials-panel")).to_be_hidden()


async def test_trials_follow_the_app_and_currency_and_open_requests(page, start_proxy, vendor):
    vendor.answer, scene = TwoModels(mail=0).answer, "mail"
    apps = {"default": {"policies": {"trial": TRIAL}, "scenes": {scene: {}}}, "shop": {}}
    proxy = await start_proxy(apps=apps, currency={"code": "EUR", "per_usd": 2})
    await label(proxy, "mail", range(23), headers={"x-tokenweir-scene": scene})
    await proxy.client.app[PROXY].trial_sync.catch_up()
    await sign_in(page, proxy.client.make_url("/dashboard?app=default"), proxy.admin_token)
    row = page.locator("#trials tbody tr")
    for shown in (f"default / {scene}", "it agrees too seldom", "€0.001→ €0.00005", "€0.02"):
        await expect(row).to_contain_text(shown)
    await expect(row.locator("td").last).to_have_text("–")
    await row.locator("summary").click()
    link = row.locator("details button").first
    await link.click()
    await expect(page.locator("#request h3").first).to_have_text(await link.inner_text())
    await page.goto(str(proxy.client.make_url("/dashboard?app=shop")))
    await expect(page.locator("#filters")).to_contain_text("shop")
    await expect(page.locator("#trials-panel")).to_be_hidden()


async def test_a_page_of_another_origin_cannot_read_it(page, proxy, vendor):
    await page.goto(vendor.url)
    read = "url => fetch(url).then(reply => reply.text(), () => 'refused')"
    assert await page.evaluate(read, str(proxy.client.make_url("/api/report"))) == "refused"


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/api/report?by=colour", 400),
        ("/api/report?format=xml", 400),
        ("/api/overview?day=soon", 400),
        ("/api/requests/nonsense", 404),
        ("/dashboard/..%2Fcli.py", 404),
    ],
)
async def test_a_bad_query_is_refused(proxy, path, status):
    response = await proxy.client.get(path)
    assert (response.status, "message" in (await response.json())["error"]) == (status, True)


@pytest.fixture
async def prefixed(proxy, aiohttp_server):
    """The proxy's URL behind a reverse proxy that strips a path prefix, as nginx does."""

    async def relay(request):
        url = f"http://127.0.0.1:{proxy.client.port}{request.raw_path.removeprefix('/llm')}"
        sent = {"headers": request.headers, "data": await request.read() or None}
        async with aiohttp.request(request.method, url, allow_redirects=False, **sent) as reply:
            return web.Response(status=reply.status, headers=reply.headers, body=await reply.read())

    app = web.Application()
    app.router.add_route("*", "/llm/{path:.*}", relay)
    return str((await aiohttp_server(app)).make_url("/llm"))


async def test_a_browser_signs_in_behind_a_path_prefix(page, proxy, prefixed):
    await proxy.chat()
    await sign_in(page, f"{prefixed}/dashboard?by=model", "guess")
    await expect(page.get_by_role("alert")).to_contain_text("not the admin token")
    await expect(page.locator("form")).to_have_css("display", "grid")
    await page.get_by_label("Admin token").fill(proxy.admin_token)
    await page.get_by_role("button", name="Sign in").click()
    await expect(page.locator("#breakdown")).to_contain_text("strong")
    [cookie] = await page.context.cookies()
    assert (cookie["path"], cookie["httpOnly"], cookie["sameSite"]) == ("/llm", True, "Lax")
    link = await page.locator("#download").get_attribute("href")
    async with page.expect_download():
        await page.click("#download")
    await page.context.clear_cookies()
    await page.select_option("#preset", "days-7")
    await expect(page.get_by_label("Admin token")).to_be_visible()
    async with page.expect_download() as download:
        await sign_in(page, link, proxy.admin_token)
    assert "strong" in (await (await download.value).path()).read_text("utf-8-sig")


async def test_the_dashboard_lists_people_as_text(page, proxy):
    await proxy.chat(user="<b>u1</b>")
    await sign_in(page, str(proxy.client.make_url("/dashboard")), proxy.admin_token)
    await page.get_by_role("tab", name="By user").click()
    await expect(page.locator("#breakdown td").first).to_have_text("<b>u1</b>")


@pytest.mark.parametrize("days", ["0", "9999", "week"])
async def test_a_bad_number_of_days_is_named(proxy, days):
    response = await proxy.client.get(f"/api/overview?days={days}")
    assert "`days` as a number from 1" in (await response.json())["error"]["message"]
