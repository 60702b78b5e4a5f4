"""A page in real Chromium. A test fails if it has a script error or asks another host."""

import pytest
from playwright.async_api import async_playwright

from tests.support.processes import program

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(name="page")
async def chromium_page():
    path = program("chromium", "chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=QUIET)
        page, errors, hosts = await browser.new_page(), [], set()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: hosts.add(request.url.split("/")[2].split(":")[0]))
        yield page
        await browser.close()
    assert (errors, hosts) == ([], {"127.0.0.1"})


async def sign_in(page, url, token):
    await page.goto(str(url))
    await page.get_by_label("Admin token").fill(token)
    await page.get_by_role("button", name="Sign in").click()
