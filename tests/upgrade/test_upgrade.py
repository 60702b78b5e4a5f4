"""A `data_dir` that an earlier release wrote opens as it is."""

import asyncio
import gzip
import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.conftest import settings_for
from tests.support.messages import assistant, text_of, user
from tests.support.vendor import Vendor
from tokenweir.cli.main import app
from tokenweir.ledger.spool import Spool


class Release:
    def __init__(self, folder, vendor, scratch):
        self.folder, self.facts = folder, json.loads((folder / "facts.json").read_text())
        self.now, self.data_dir = self.facts["time"], scratch / "data"
        shutil.copytree(folder / "data", self.data_dir)
        settings = self.facts["settings"] | {"data_dir": str(self.data_dir)}
        settings["alerts"] |= {"check_seconds": 300}
        self.settings = settings_for(vendor, self.facts["upstream"], **settings)
        self._config_file = scratch / "config.yaml"
        self._config_file.write_text(json.dumps(self.settings))

    def clock(self):
        return self.now

    async def run(self, *arguments):
        arguments = [*arguments, "--config", str(self._config_file), "--format", "json"]
        outcome = await asyncio.to_thread(CliRunner().invoke, app, arguments)
        assert (outcome.exit_code, outcome.stderr) == (0, "")
        return json.loads(outcome.stdout)

    def spooled_rows(self):
        with closing(Spool(self.data_dir)) as spool:
            return sum(len(batch.rows) for batch in spool.oldest().values())

    def assert_same_figures(self, report):
        """A later release may add figures."""
        old = self.facts["report"]
        pairs = zip([old["totals"], *old["rows"]], [report["totals"], *report["rows"]], strict=True)
        for before, after in pairs:
            assert {name: after[name] for name in before} == before


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*/data")), ids=lambda p: p.parent.name)
def old(request, vendor, tmp_path):
    return Release(request.param.parent, vendor, tmp_path)


async def test_the_report_is_the_same_and_the_spool_is_shipped_once(old):
    report = old.facts["report"]
    assert old.spooled_rows() == report["totals"]["requests"] - old.facts["shipped_requests"] > 0
    for _ in range(2):
        days = "--from", report["from"], "--to", report["to"]
        old.assert_same_figures(await old.run("report", "--by", "app,model", *days))
        assert old.spooled_rows() == 0
        # As after a crash between writing the batch and removing it.
        shutil.copy(old.folder / "data/spool.sqlite", old.data_dir)


async def test_the_proxy_ships_the_spool_and_serves_the_same_report(old, start_proxy):
    proxy = await start_proxy(clock=old.clock, **old.settings)
    old.assert_same_figures(await (await proxy.client.get("/api/report?by=app,model")).json())
    assert (old.spooled_rows(), proxy.services.health.problems) == (0, {})


async def test_the_capture_replays(old):
    forecast = await old.run("replay", str(old.data_dir / "capture.jsonl"))
    assert (forecast["totals"]["requests"], forecast["totals"]["without_reply"]) == (2, 0)
    assert "clean" in [row["policy"] for row in forecast["rows"]]


async def test_the_open_alert_goes_on_and_is_resolved(old, start_proxy, aiohttp_server):
    receiver = await Vendor().start(aiohttp_server)
    old.settings["alerts"]["webhooks"] = [{"url": receiver.url}]
    proxy = await start_proxy(clock=old.clock, **old.settings)

    async def shown():
        [alert] = (await (await proxy.client.get("/api/overview")).json())["alerts"]
        return alert["started"], alert["resolved"]

    started, resolved = await shown()
    assert resolved is None
    for seconds in (10, 3600):
        old.now += seconds
        await proxy.monitor.check()
    heard = [alert for each in receiver.received for alert in each.body["alerts"]]
    assert [alert["status"] for alert in heard] == ["firing", "resolved"]
    assert await shown() == (started, old.now)


@pytest.mark.parametrize("pause", [10, 3600], ids=["warm cache", "cold cache"])
async def test_the_conversation_goes_on_from_its_record(old, start_proxy, vendor, pause):
    messages = json.loads(gzip.decompress((old.folder / "conversation.json.gz").read_bytes()))
    messages += [assistant("Hello."), user("Please go on with the plan.")]
    old.now += pause
    proxy = await start_proxy(clock=old.clock, **old.settings)
    body = {"model": "strong", "messages": messages}
    assert (await proxy.client.post("/v1/chat/completions", json=body)).status == 200
    await proxy.settle()

    call, *summaries = vendor.received
    # With a cold cache the next checkpoint may pay already. Its summary builds on the stored one.
    assert pause > 10 or summaries == []
    assert all(old.facts["summary"] in text_of(each.body["messages"]) for each in summaries)
    sent = text_of(call.body["messages"])
    assert old.facts["summary"] in sent
    assert len(sent) < len(text_of(messages)) / 2
    [entry] = (each for each in proxy.entries if each.kind == "request")
    assert "history" in entry.policies
    assert pause > 10 or "prompt_cache" in entry.policies, entry.decisions
    assert "clean" in entry.policies | entry.decisions
    metrics = await proxy.metrics()
    assert 'event="error"' not in metrics and "checkpoint_lost" not in metrics
