import asyncio
import threading

import pytest

from tests.support.processes import until
from tests.support.vendor import Vendor
from tokenweir.alerts.monitor import AlertMonitor
from tokenweir.ledger.writer import Ledger
from tokenweir.limits.client_timeouts import ClientTimers
from tokenweir.server.budget_sync import BudgetSync
from tokenweir.stores.embedded import EmbeddedStore
from tokenweir.stores.redis_client import RedisClient
from tokenweir.telemetry import health, supervision
from tokenweir.telemetry.metrics import Metrics
from tokenweir.util import background_writer, threads


@pytest.mark.parametrize(
    ("job", "owner", "method"),
    [
        ("spool", Ledger, "_flush"),
        ("ledger", Ledger, "_ship"),
        ("alerts", AlertMonitor, "check"),
        ("alert rules", AlertMonitor, "_evaluate_rules"),
        ("budgets", BudgetSync, "run"),
        ("sweep", EmbeddedStore, "sweep"),
        ("client timeouts", ClientTimers, "run"),
        ("redis", RedisClient, "_round_trip"),
    ],
)
async def test_a_job_that_crashes_alerts_and_goes_on(
    start_proxy, aiohttp_server, monkeypatch, request, job, owner, method
):
    original, calls = getattr(owner, method), []

    def crash_once(*arguments):
        calls.append(method)
        if len(calls) == 1:
            raise RuntimeError("a prompt")
        return original(*arguments)

    monkeypatch.setattr(owner, method, crash_once)
    monkeypatch.setattr(supervision, "RESTART_SECONDS", 0)
    receiver = await Vendor().start(aiohttp_server)
    store = {"redis_url": request.getfixturevalue("redis").url} if job == "redis" else {}
    alerts = {"webhooks": [{"url": receiver.url}], "check_seconds": 0.1}
    proxy = await start_proxy(alerts=alerts, **store)

    def heard():
        return b"".join(each.raw for each in receiver.received).decode()

    await until(lambda: len(calls) > 1 and f"outage:{job} job" in heard())
    assert "a prompt" not in heard()
    assert f'tokenweir_failing{{part="{job} job"}} 1.0' in await proxy.metrics()
    assert (await proxy.chat()).status == 200


async def test_a_policys_job_that_crashes_alerts(proxy):
    async def job():
        raise RuntimeError

    proxy.services.jobs.start(job)
    await proxy.settle()
    assert "policy job" in proxy.services.health.problems


def test_an_incident_is_seen_before_it_ends(monkeypatch):
    monkeypatch.setattr(health, "INCIDENT_SECONDS", 0)
    state = health.Health(Metrics())
    state.incident("part", "It broke.")
    assert [state.current_problems() for _ in range(2)] == [{"part": "It broke."}, {}]


async def test_a_stuck_write_is_reported_and_does_not_hold_up_the_stop(monkeypatch):
    monkeypatch.setattr(threads, "STALL_SECONDS", 0.01)
    monkeypatch.setattr(background_writer, "_CLOSING_SECONDS", 0.01)
    release, reported = threading.Event(), asyncio.Event()
    writer = background_writer.BackgroundWriter(
        "log", lambda items: release.wait(), lambda *_: reported.set(), max_bytes=10
    )
    writer.add("line", 1)
    await reported.wait()
    assert not await writer.close()
    release.set()
