import pytest
from aiohttp import web
from pydantic import ValidationError

from tests.support.messages import chat, requests_of
from tests.support.vendor import USAGE, completion
from tokenweir.config.upstream import UpstreamSettings

SEARCHES = {"server_tool_use": {"web_search_requests": 2}}


def answering(vendor, usage, **fields):
    async def answer(request, body):
        return web.json_response(completion(usage=USAGE | usage, model=body["model"]) | fields)

    vendor.answer = answer


@pytest.mark.parametrize(
    ("model", "usage", "fields"),
    [
        ("strong", {}, {}),
        ("strong", SEARCHES, {}),
        ("strong", {"inference_geo": "us"}, {"service_tier": "flex"}),
        ("claude-sonnet-4-5", SEARCHES, {}),
        ("unlisted", {}, {}),
    ],
)
async def test_it_is_taken_off_once(start_proxy, vendor, tmp_path, model, usage, fields):
    answering(vendor, usage, **fields)
    figures = []
    for discount in (0, 0.2):
        proxy = await start_proxy(
            {"discount": discount},
            data_dir=tmp_path / str(discount),
            fallback_price={"input": 5, "output": 25},
        )
        await proxy.chat(model=model)
        entry = await proxy.booked()
        figures.append((entry.cost, entry.baseline))
    assert figures[0][0] > 0
    assert figures[1] == pytest.approx([0.8 * each for each in figures[0]], abs=1)


async def test_savings_and_the_proxys_own_calls_have_it_too(start_proxy, tmp_path):
    figures = []
    for discount in (0, 0.5):
        upstream = {"discount": discount, "cheap_model": "cheap"}
        proxy = await start_proxy(upstream, data_dir=tmp_path / str(discount))
        for request in requests_of(chat(16)):
            await proxy.chat(request)
            await proxy.settle()
        assert any(e.kind == "history" for e in proxy.entries)
        figures.append([n for e in proxy.entries for n in (e.cost, e.baseline, *e.saved.values())])
    assert figures[1] == pytest.approx([each / 2 for each in figures[0]], abs=2)


async def test_a_cost_that_the_vendor_reports_stays(start_proxy, vendor):
    answering(vendor, {"cost": 0.01})
    proxy = await start_proxy({"discount": 0.5})
    await proxy.chat()
    entry = await proxy.booked()
    assert (entry.cost, entry.baseline) == (10_000_000, 10_000_000)


async def test_a_budget_lasts_longer(start_proxy, tmp_path):
    served, apps = [], {"default": {"budget": {"daily_usd": 0.01}}}
    for discount in (0, 0.5):
        proxy = await start_proxy(
            {"discount": discount}, data_dir=tmp_path / str(discount), apps=apps
        )
        statuses = [(await proxy.chat(max_tokens=50, seed=n)).status for n in range(12)]
        served.append(statuses.count(200))
    assert served == [4, 8]


@pytest.mark.parametrize("discount", [15, 1, -0.1, float("nan")])
def test_it_is_a_share(discount):
    with pytest.raises(ValidationError):
        UpstreamSettings(base_url="http://127.0.0.1", discount=discount)
