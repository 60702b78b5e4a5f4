"""A lone surrogate in a caller's label, which orjson refuses, breaks no output."""

import asyncio
import json
import os

import pytest
from aiohttp import web
from typer.testing import CliRunner

from tests.conftest import settings_for
from tests.support.messages import assistant, calling, result, tool, user
from tests.support.vendor import DONE, USAGE, Vendor, completion, event
from tokenweir.cli.main import app

# JSON spells it as an escape. In a header or a path it is bytes that are not UTF-8.
HALF, RAW, QUOTED = "odd\ud83d", b"odd\xed\xa0\xbd", b"odd%ED%A0%BD"
CALL = calling(HALF)["tool_calls"][0]
LOOP = [
    user("Find it."),
    *(each for n in "abcdef" for each in (calling(HALF, {HALF: HALF}, n), result(HALF, n))),
]
# What to send, and the field of the entry that is to hold the label.
CASES = {
    "user": ({"fields": {"user": HALF}}, "end_user"),
    "safety_identifier": ({"fields": {"safety_identifier": HALF}}, "end_user"),
    "model": ({"fields": {"model": HALF}}, "model"),
    "relayed model": ({"fields": {"model": HALF}, "path": b"/v1/embeddings"}, "model"),
    "path": ({"path": b"/v1/" + QUOTED}, "endpoint"),
    "deployment": ({"path": b"/openai/deployments/%b/chat/completions" % QUOTED}, "model"),
    "tool in a reply": ({}, "tools"),
    "tool in a stream": ({"fields": {"stream": True}}, "tools"),
    "tool in a loop": ({"fields": {"messages": LOOP, "tools": [tool(HALF)]}}, "tools"),
}
for form, text in {"raw": RAW, "quoted": QUOTED}.items():
    CASES |= {
        f"{form} scene": ({"header": b"x-tokenweir-scene: " + text}, "scene"),
        f"{form} session": ({"header": b"x-tokenweir-session: " + text}, "session"),
    }


async def call_the_odd_tool(request, body):
    if not body.get("stream"):
        return web.json_response(completion(None, finish="tool_calls", tool_calls=[CALL]))
    chunk = {"choices": [{"index": 0, "delta": {"tool_calls": [CALL | {"index": 0}]}}]}
    events = f"data: {json.dumps(chunk)}\n\n".encode() + event(finish="tool_calls", usage=USAGE)
    return web.Response(body=events + DONE, content_type="text/event-stream")


async def send(proxy, path=b"/v1/chat/completions", header=b"Accept: */*", fields=None):
    """By hand, since a client library would mend or refuse these bytes. Returns the status."""
    body = json.dumps({"model": "strong", "messages": [user("Why?")], **(fields or {})}).encode()
    reader, writer = await asyncio.open_connection("127.0.0.1", proxy.client.port)
    head = b"POST %b HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n%b" % (path, header)
    writer.write(b"%b\r\nContent-Length: %d\r\n\r\n%b" % (head, len(body), body))
    answer = await reader.read()
    writer.close()
    return int(answer.split()[1])


def valid(output):
    """The output, once it is shown to be JSON that a strict reader takes."""
    return json.dumps(json.loads(output.decode()), ensure_ascii=False).encode().decode()


async def command(config_file, *arguments):
    arguments = [*map(str, arguments), "--config", str(config_file), "--format", "json"]
    outcome = await asyncio.to_thread(CliRunner().invoke, app, arguments, catch_exceptions=False)
    assert (outcome.exit_code, outcome.stderr) == (0, "")
    return json.loads(valid(outcome.stdout_bytes))


@pytest.mark.parametrize("case", CASES)
async def test_every_output_survives_it(
    start_proxy, vendor, aiohttp_server, tmp_path, capfdbinary, caplog, case
):
    (sent, field), receiver = CASES[case], await Vendor().start(aiohttp_server)
    settings = {
        "data_dir": str(tmp_path / "data"),
        "log_requests": True,
        "apps": {"default": {"capture": True, "policies": {"loop_guard": {"max_repeats": 3}}}},
        "alerts": {
            "request_tokens": 1000,
            "check_seconds": 300,
            "webhooks": [{"url": receiver.url}],
        },
    }
    proxy, vendor.answer = await start_proxy(**settings), call_the_odd_tool
    assert await send(proxy, **sent) == 200
    await proxy.booked()
    await proxy.chat()  # it shares a batch of the log and the ledger with the odd one
    await proxy.booked(2)
    odd = proxy.entries[0]

    async def page(path):
        response = await proxy.client.get(path)
        assert response.status == 200
        return json.loads(valid(await response.read()))

    assert (await page("/api/overview"))["totals"]["requests"] == 2
    report = await page("/api/report?by=scene,model,session")
    assert report["totals"]["requests"] == 2
    [call] = (await page(f"/api/requests/{odd.request_id}"))["calls"]
    column = "requested_model" if field == "model" else field
    assert not field or "odd" in str((call | call["details"])[column])

    await proxy.monitor.check()
    [alert] = json.loads(valid(receiver.last.raw))["alerts"]
    assert alert["kind"] == "large_request"

    await proxy.client.close()
    first, _ = (json.loads(valid(line)) for line in capfdbinary.readouterr().out.splitlines())
    assert not field or "odd" in str(first[field])
    assert [record.getMessage() for record in caplog.records if record.levelname == "ERROR"] == []

    (config_file := tmp_path / "c.yaml").write_text(json.dumps(settings_for(vendor, **settings)))
    printed = await command(config_file, "report", "--by", "scene,model,session")
    assert printed["rows"] == report["rows"]
    captured = tmp_path / "data/capture.jsonl"
    forecast = await command(config_file, "replay", captured)
    assert forecast["totals"]["requests"] == len(captured.read_bytes().splitlines()) > 0


async def test_a_path_with_such_bytes_unquoted_is_refused(proxy, vendor):
    assert (await send(proxy, b"/v1/" + RAW), vendor.received) == (400, [])


@pytest.mark.parametrize("label", ["scene", "model"])
async def test_an_alert_names_such_a_label(start_proxy, aiohttp_server, label):
    receiver = await Vendor().start(aiohttp_server)
    proxy = await start_proxy(alerts={"request_tokens": 1000, "webhooks": [{"url": receiver.url}]})
    await send(proxy, **CASES["raw scene" if label == "scene" else "model"][0])
    await proxy.booked()
    await asyncio.to_thread(proxy.services.ledger.sync)
    await proxy.monitor.check()
    [alert] = json.loads(valid(receiver.last.raw))["alerts"]
    assert alert[label].startswith("odd") and alert[label] in alert["summary"]
    overview = await (await proxy.client.get("/api/overview")).read()
    assert "odd" in str(json.loads(valid(overview))["alerts"])


async def test_a_forecast_survives_it_in_a_log_and_in_its_own_arguments(vendor, tmp_path):
    config_file = tmp_path / os.fsdecode(RAW + b".yaml")
    config_file.write_text(json.dumps(settings_for(vendor)))
    messages = [user(f"When do you open {HALF}"), assistant(HALF)]
    lines = [{"model": HALF, "messages": messages, "app": HALF, "scene": HALF, "caller": HALF}] * 3
    log = tmp_path / "log.jsonl"
    log.write_text("\n".join(map(json.dumps, [*lines, {"messages": messages}])))
    forecast = await command(config_file, "replay", log, "--model", os.fsdecode(RAW))
    assert [name[:3] for name in forecast["unpriced_models"]] == ["odd", "odd"]
    assert [each["reply"][:3] for each in forecast["intents"]] == ["odd"]
