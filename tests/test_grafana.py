import asyncio
import json
import subprocess
import time
from pathlib import Path

import aiohttp
from aiohttp import web

from tests.support.messages import calling, orders, result, user
from tests.support.processes import free_port, program, running
from tests.support.vendor import USAGE, completion

GRAFANA = Path(__file__).parents[1] / "grafana"
VARIABLES = {"$app": ".*", "$__range": "1h", "$__rate_interval": "1m", "$__interval": "1m"}


def test_the_rules_pass_their_tests():
    command = [program("promtool", "prometheus"), "test", "rules", "rules.test.yaml"]
    outcome = subprocess.run(command, cwd=GRAFANA / "prometheus", capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr


def panel_queries():
    for board in GRAFANA.glob("dashboards/*.json"):
        text = board.read_text()
        for name, value in VARIABLES.items():
            text = text.replace(name, value)
        yield from (
            each["expr"] for panel in json.loads(text)["panels"] for each in panel["targets"]
        )


async def answer(request, body):
    if body["model"] == "broken":
        return web.Response(status=429)
    usage = USAGE | {"prompt_tokens_details": {"cached_tokens": 500}}
    message = {} if "response_format" in body else calling("find")
    return web.json_response(completion(usage=usage, model=body["model"], **message))


async def send_a_bit_of_everything(proxy):
    agent = [user("List my orders."), calling("list_orders"), result(orders())]
    await proxy.chat(agent, response_format={"type": "json_object"})
    await proxy.chat(agent, path="/apps/trial/v1")
    for model in ("unpriced", "broken"):
        await proxy.chat(model=model)


async def record_yesterday(proxy, folder):
    """Two of the proxy's own pages, dated a day back, for the panel that compares days."""
    lines = []
    for hours in (25.1, 25):
        await send_a_bit_of_everything(proxy)
        page = (await proxy.metrics()).splitlines()
        moment = int(time.time() - hours * 3600)
        lines += [
            f"{line} {moment}" for line in page if line.startswith("tokenweir_cost_usd_total")
        ]
    (folder / "yesterday").write_text("\n".join([*lines, "# EOF\n"]))
    backfill = ["tsdb", "create-blocks-from", "openmetrics", folder / "yesterday", folder / "tsdb"]
    tool = await asyncio.create_subprocess_exec(program("promtool", "prometheus"), *backfill)
    assert await tool.wait() == 0


async def test_every_panel_gets_data_from_a_real_prometheus(start_proxy, vendor, tmp_path):
    vendor.answer = answer
    trial = {"budget": {"daily_usd": 100, "allow_unpriced": True}, "policies": {"clean": "shadow"}}
    proxy = await start_proxy(apps={"trial": trial}, alerts={"check_seconds": 0.5})
    await record_yesterday(proxy, tmp_path)
    target = {"targets": [f"127.0.0.1:{proxy.client.port}"]}
    job = {"job_name": "tokenweir", "scrape_interval": "500ms", "static_configs": [target]}
    job["authorization"] = {"credentials_file": str(tmp_path / "data" / "admin_token")}
    (tmp_path / "prometheus.yaml").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    command = [
        program("prometheus", "prometheus"),
        f"--config.file={tmp_path}/prometheus.yaml",
        f"--storage.tsdb.path={tmp_path}/tsdb",
        f"--web.listen-address={address}",
    ]

    async def has_data(query):
        url = f"http://{address}/api/v1/query"
        async with aiohttp.request("GET", url, params={"query": query}) as response:
            series = (await response.json())["data"]["result"]
        return any(each["value"][1] not in ("NaN", "+Inf") for each in series)

    empty, deadline = list(panel_queries()), time.monotonic() + 60
    assert len(empty) > 25
    with running(command, f"http://{address}/-/ready"):
        while empty and time.monotonic() < deadline:
            await send_a_bit_of_everything(proxy)
            await asyncio.sleep(0.5)
            empty = [query for query in empty if not await has_data(query)]
    assert empty == []
