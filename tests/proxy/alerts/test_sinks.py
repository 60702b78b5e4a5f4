import asyncio
import hmac
import json

import aiohttp
import pytest
from aiohttp import web

from tests.support.clock import Clock
from tests.support.processes import free_port, program, running
from tests.support.vendor import Vendor
from tokenweir.config.alerts import AlertSettings


@pytest.fixture
async def receiver(aiohttp_server):
    receiver = await Vendor().start(aiohttp_server)
    receiver.status = 200

    async def answer(request, body):
        return web.Response(status=receiver.status)

    receiver.answer = answer
    return receiver


@pytest.fixture
def alerting(start_proxy):
    """A proxy that has just seen a request over its threshold."""

    async def start(scene="orders", **alerts):
        alerts = {"request_tokens": 1000, "check_seconds": 300, **alerts}
        proxy = await start_proxy(alerts=alerts, clock=Clock())
        await proxy.chat(headers={"x-tokenweir-scene": scene})
        await check(proxy)
        return proxy

    return start


async def check(proxy):
    await asyncio.to_thread(proxy.services.ledger.sync)
    await proxy.monitor.check()


def heard(receiver):
    return [[alert["status"] for alert in each.body["alerts"]] for each in receiver.received]


async def test_an_alert_is_signed_sent_once_across_a_restart_and_resolved(alerting, receiver):
    hooks = [{"url": receiver.url, "secret": "s3cret"}]
    first = await alerting(webhooks=hooks)
    await check(first)
    await first.client.close()
    second = await alerting(webhooks=hooks)
    second.services.clock.ahead = 3600
    await check(second)
    await check(second)
    assert heard(receiver) == [["firing"], ["resolved"]]
    headers = receiver.last.headers
    signed = f"{headers['x-tokenweir-timestamp']}.".encode() + receiver.last.raw
    expected = hmac.new(b"s3cret", signed, "sha256").hexdigest()
    assert headers["x-tokenweir-signature"] == f"sha256={expected}"


async def test_a_failed_delivery_is_retried(alerting, receiver):
    receiver.status = 503
    proxy = await alerting(webhooks=[{"url": receiver.url}])
    receiver.status = 200
    await check(proxy)
    await check(proxy)
    assert heard(receiver) == [["firing"], ["firing"]]


HOOK = "https://hooks.example.com/services/T0KEN?team=sre"


async def test_a_webhook_on_another_host_gets_the_alert_and_no_caller_s_key(hosts, alerting):
    calls = hosts.answer(HOOK, status=204)
    await check(await alerting(webhooks=[{"url": HOOK}]))
    [call] = calls
    assert [(alert["kind"], alert["scene"]) for alert in call.body["alerts"]] == [
        ("large_request", "orders")
    ]
    assert "sk-caller" not in f"{call.headers} {call.raw}"


async def test_a_webhook_s_redirect_is_not_followed_nor_its_url_logged(hosts, alerting, caplog):
    calls = hosts.answer(HOOK, status=307, headers={"Location": "https://elsewhere.example/"})
    await check(await alerting(webhooks=[{"url": HOOK}]))
    assert (len(calls), hosts.called) == (2, {HOOK})
    assert "it answered 307" in caplog.text and "T0KEN" not in caplog.text


async def test_a_name_cannot_mention_or_link_in_a_chat_service(alerting, receiver):
    await alerting("<!channel> @all [x](//evil)", notify=[receiver.url.replace("http", "json")])
    message = receiver.last.body["message"]
    assert "WARNING" in message and "channel" in message
    assert not set(message) & set("<>@[/")


@pytest.mark.parametrize(
    "url",
    [
        "slack://T0000000/B0000000/XXXXXXXXXXXXXXXXXXXXXXXX",
        "dingtalk://SECabc@0123456789abcdef/",
        "feishu://0123456789abcdef",
        "wecombot://0123456789abcdef",
        "mailtos://alerts:password@example.com?to=sre@example.com",
    ],
)
def test_the_documented_services_are_known(url):
    assert AlertSettings(notify=[url]).notify


async def test_a_real_alertmanager_receives_an_alert(alerting, tmp_path):
    (tmp_path / "am.yaml").write_text(
        json.dumps({"route": {"receiver": "r"}, "receivers": [{"name": "r"}]})
    )
    address = f"127.0.0.1:{free_port()}"
    command = [
        program("prometheus-alertmanager", "prometheus-alertmanager"),
        f"--config.file={tmp_path}/am.yaml",
        f"--storage.path={tmp_path}/am",
        f"--web.listen-address={address}",
        "--cluster.listen-address=",
    ]
    with running(command, f"http://{address}/-/ready"):
        await alerting(alertmanagers=[f"http://{address}"])
        async with aiohttp.request("GET", f"http://{address}/api/v2/alerts") as response:
            [alert] = await response.json()
    assert alert["labels"].items() >= {"alertname": "large_request", "severity": "warning"}.items()
    assert alert["annotations"]["scene"] == "orders"


async def test_replicas_send_an_alert_once(start_proxy, receiver, redis, postgres, tmp_path):
    alerts = {"request_tokens": 1000, "webhooks": [{"url": receiver.url}]}
    fleet = {"redis_url": redis.url, "ledger_url": postgres.new_database(), "alerts": alerts}
    replicas = [await start_proxy(**fleet, data_dir=tmp_path / name) for name in "ab"]
    for _ in range(2):
        await asyncio.gather(*(replica.chat() for replica in replicas))
        await asyncio.gather(*map(check, replicas))
    assert heard(receiver) == [["firing"]]
