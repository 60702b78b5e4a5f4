import json

import pytest
from aiohttp import web

from tests.support.vendor import completion

TAGS = "x-tokenweir-tags"


async def test_tags_reach_the_row_and_the_report_and_not_the_vendor(
    start_proxy, vendor, ledger_settings
):
    proxy = await start_proxy(**ledger_settings)
    await proxy.chat(headers={TAGS: "customer=%E5%AE%A2%2C%20a=b , feature = search,"})
    entry, tags = await proxy.booked(), {"customer": "客, a=b", "feature": "search"}
    assert (entry.tags, TAGS in vendor.last.headers) == (tags, False)
    for by, name in (("tag:customer", "客, a=b"), ("upstream", "vendor")):
        report = await (await proxy.client.get("/api/report", params={"by": by})).json()
        assert [(row[by], row["requests"]) for row in report["rows"]] == [(name, 1)]
    with proxy.services.ledger.database().connect() as connection:
        assert json.loads(connection.exec_driver_sql("SELECT tags FROM requests").scalar()) == tags
    for by in ("tag:", "tag:a=b", "tag:a,tag:b", "user,upstream", "upstream,session"):
        assert (await proxy.client.get("/api/report", params={"by": by})).status == 400


@pytest.mark.parametrize(
    ("header", "problem"),
    [
        ("acme", "name=value"),
        ("customer=", "name=value"),
        ("=acme", "name=value"),
        ("cost centre=1", "letters, digits"),
        ("n" * 65 + "=1", "1 to 64"),
        ("a=1,a=2", "twice"),
        ("a=" + "v" * 129, "over 128"),
        ("a=%00", "not printable"),
        ("a=%ff", "not UTF-8"),
        (",".join(f"t{n}=1" for n in range(11)), "more than 10"),
        ("a=" + "v" * 5000, "longer than 4,096"),
    ],
    ids=lambda text: text[:16],
)
async def test_a_bad_header_is_refused_with_its_fault(proxy, vendor, header, problem):
    response = await proxy.chat(headers={TAGS: header})
    error = (await response.json())["error"]
    assert (response.status, error["code"], vendor.received) == (400, "invalid_tags", [])
    assert problem in error["message"]


@pytest.mark.parametrize(("name", "status"), [("x-request-id", 200), ("request-id", 400)])
async def test_a_row_holds_the_vendors_request_id(
    start_proxy, vendor, ledger_settings, name, status
):
    async def answer(request, body):
        return web.json_response(completion(), status=status, headers={name: "req_1"})

    vendor.answer, proxy = answer, await start_proxy(**ledger_settings)
    await proxy.chat()
    entry = await proxy.booked()
    assert "req_1" in await (await proxy.client.get(f"/api/requests/{entry.request_id}")).text()
