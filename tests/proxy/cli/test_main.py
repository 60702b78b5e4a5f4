import json
import re
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import jsonschema_rs
import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from tests.support.processes import free_port, running
from tokenweir.cli.main import app

ROOT = Path(__file__).parents[3]


def test_the_shipped_config_is_valid():
    outcome = CliRunner().invoke(app, ["check", "--config", str(ROOT / "config.yaml")])
    assert (outcome.exit_code, "is valid" in outcome.stdout) == (0, True)


def test_check_says_how_to_switch_an_idle_policy_on(tmp_path):
    config = tmp_path / "c.yaml"
    config.write_text("upstreams: {u: {base_url: 'http://127.0.0.1'}}\npolicies: {history: off}")
    outcome = CliRunner().invoke(app, ["check", "--config", str(config)])
    assert re.search(r"history +off .*policies.history.mode: enforce", outcome.stdout)


def test_check_fails_on_a_mistake(tmp_path):
    outcome = CliRunner().invoke(app, ["check", "--config", str(tmp_path / "missing.yaml")])
    assert (outcome.exit_code, "missing.yaml" in outcome.stderr) == (1, True)


def test_serve_needs_no_file_and_stops_on_a_signal(tmp_path):
    port, nobody = free_port(), f"http://127.0.0.1:{free_port()}/v1"
    command = [sys.executable, "-m", "tokenweir", "serve", "--port", port, "--upstream", nobody]
    url, pipes = f"http://127.0.0.1:{port}", {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with running(command, f"{url}/healthz", cwd=tmp_path, text=True, **pipes) as process:
        with pytest.raises(urllib.error.HTTPError, match="502"):
            urllib.request.urlopen(f"{url}/v1/models")
        second = subprocess.run(list(map(str, command)), cwd=tmp_path, text=True, **pipes)
        process.terminate()
        log, banner = process.communicate()
    assert (process.returncode, json.loads(log)["status"]) == (0, 502)
    assert f"{url}/v1" in banner
    assert (second.returncode, "cannot listen" in second.stderr) == (1, True)


async def test_report_and_check_read_the_ledger_of_a_running_proxy(start_replica):
    replica = await start_replica()
    await replica.chat()
    await replica.chat(model="home-made")
    await replica.get("/api/report")

    def run(*arguments):
        return CliRunner().invoke(app, [*arguments, "--config", str(replica.config_file)])

    assert json.loads(run("report", "--format", "json").stdout)["totals"]["cost_usd"] == 0.0025
    assert re.search(
        r"strong +1 +1,000 +0 +0 +50 +0 +0.0025", run("report", "--by", "model").stdout
    )
    assert run("report", "--format", "csv").stdout_bytes.count(b"\r\n") == 2
    assert "2027-01, or `last`" in run("report", "--month", "May").stderr
    assert '"home-made": {input: PRICE' in run("check").stdout


def test_init_writes_the_shipped_config_with_a_schema_and_overwrites_nothing(tmp_path):
    config = tmp_path / "config.yaml"
    assert CliRunner().invoke(app, ["init", "--config", str(config)]).exit_code == 0
    assert config.read_text().partition("\n")[2] == (ROOT / "config.yaml").read_text()
    schema = jsonschema_rs.validator_for(json.loads((tmp_path / "config.schema.json").read_text()))
    settings = YAML(typ="safe").load(config)
    assert schema.is_valid(settings | {"policies": {"history": "off"}})
    assert not schema.is_valid(settings | {"policies": {"histroy": "off"}})
    config.write_text("mine")
    assert CliRunner().invoke(app, ["init", "--config", str(config)]).exit_code == 1
    assert config.read_text() == "mine"


async def test_a_new_key_opens_its_app(start_proxy):
    printed = CliRunner().invoke(app, ["keys", "new"]).stdout
    key, digest = re.search(r"(tw-\S+).*(sha256:\w+)", printed, re.DOTALL).groups()
    proxy = await start_proxy(apps={"default": {"keys": [digest]}})
    assert [(await proxy.chat(key=each)).status for each in (key, digest)] == [200, 401]


def test_workers_say_that_they_need_redis():
    outcome = CliRunner().invoke(
        app, ["serve", "--workers", "2", "--config", str(ROOT / "config.yaml")]
    )
    assert (outcome.exit_code, "needs Redis" in outcome.stderr) == (1, True)


def test_check_stays_short_with_many_apps(tmp_path):
    apps = {f"app-{n}": {"budget": {"daily_usd": n}} for n in range(200)}
    config = tmp_path / "c.yaml"
    config.write_text(
        json.dumps({"upstreams": {"u": {"base_url": "http://127.0.0.1"}}, "apps": apps})
    )
    printed = CliRunner().invoke(app, ["check", "--config", str(config)]).stdout
    assert (printed.count("\n") < 30, "app-3 and 196 more" in printed) == (True, True)
    one = CliRunner().invoke(app, ["check", "--config", str(config), "--app", "app-99"]).stdout
    assert "App app-99, at /apps/app-99/v1" in one
