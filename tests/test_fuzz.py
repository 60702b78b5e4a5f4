"""Seeded damage to valid input. `TOKENWEIR_FUZZ_ROUNDS` makes a longer run."""

import contextlib
import io
import json
import os
import random

import pytest
from aiohttp import web

from tests.support import model
from tests.support.claude import as_messages
from tests.support.messages import calling, chat, orders, prose, result, system, tool, user
from tests.support.vendor import DONE, USAGE, completion, event
from tokenweir.config.model import Config
from tokenweir.http.errors import ApiError
from tokenweir.replay.forecast import Forecast
from tokenweir.replay.log import LogReader
from tokenweir.replay.simulator import Simulator
from tokenweir.reports.formats import as_json
from tokenweir_policies.builtin.clean.tool_results import compact
from tokenweir_policies.builtin.json_guard.extraction import extract, is_json

ROUNDS = int(os.environ.get("TOKENWEIR_FUZZ_ROUNDS", 300))
ODD = [
    None,
    True,
    0,
    -1,
    1.5,
    1e308,
    10**400,
    "",
    " ",
    "\ud800",
    "\0",
    "hello",
    "{",
    [],
    [None],
    [[]],
    {},
    {"type": []},
]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "enum": ["Oslo"]}}}
SHARED = {"model": "strong", "temperature": 0, "user": "u", "stream": False, "service_tier": "auto"}
CHAT = SHARED | {
    "messages": [
        *chat(2),
        user(
            [
                {"type": "text", "text": "Order A1042?"},
                {"type": "image_url", "image_url": {"url": "x"}},
            ]
        ),
        calling("find"),
        result(orders(3)),
    ],
    "tools": [tool("find")],
    "tool_choice": tool("find"),
    "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
    "max_tokens": 99,
    "n": 1,
    "reasoning_effort": "low",
    "stream_options": {"include_usage": True},
}
RESPONSES = SHARED | {
    "instructions": "Be exact.",
    "input": [
        user("Order A1042?"),
        {"type": "message", "id": "msg_tw0abc", "role": "assistant", "content": "Hm."},
        {"type": "function_call", "call_id": "c", "name": "find", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": json.dumps(orders(3))},
    ],
    "tools": [{"type": "function", "name": "find", "parameters": SCHEMA}],
    "text": {"format": {"type": "json_schema", "schema": SCHEMA}},
    "reasoning": {"effort": "low"},
    "max_output_tokens": 99,
}
CALL = {"type": "tool_use", "id": "t", "name": "find", "input": {"city": "x"}}
# A path, a request, and the vendor's reply whole and as events.
CASES = {
    "chat": (
        "chat/completions",
        CHAT,
        completion("```json\n{'city': 'oslo'}```"),
        [
            json.loads(each[6:])
            for each in (event("{'a'"), event(finish="stop"), event(choices=[], usage=USAGE))
        ],
    ),
    "responses": (
        "responses",
        RESPONSES,
        (response := model.response_of("So: {'city': 'oslo'}")),
        list(model.response_events(response)),
    ),
    "anthropic": (
        "chat/completions",
        CHAT | {"model": "claude"},
        (message := model.message_of({"type": "text", "text": "A77777"}, CALL)),
        model.message_events(message),
    ),
    "messages": (
        "messages",
        as_messages(
            [system(prose(1, 1200)), user("List them."), calling("f"), result(orders(20))],
            [tool("f"), tool("g")],
            output_config={"effort": "high", "format": {"schema": {"type": "object"}}},
        ),
        message,
        model.message_events(message),
    ),
    "relayed": ("completions", CHAT, completion(), [{"choices": [], "usage": USAGE}]),
}


def damaged(value, rng):
    """With one value somewhere inside replaced or removed."""
    if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
        return rng.choice(ODD)
    copy, key = (
        value.copy(),
        rng.choice(list(value) if isinstance(value, dict) else range(len(value))),
    )
    if rng.random() < 0.1:
        del copy[key]
    else:
        copy[key] = damaged(value[key], rng)
    return copy


def spliced(text, rng):
    at, other = rng.randrange(len(text)), rng.randrange(len(text))
    return text[:at] + text[other : other + rng.randrange(9)] + text[at + rng.randrange(9) :]


@pytest.mark.parametrize("case", CASES)
async def test_no_request_or_reply_crashes_the_proxy(start_proxy, vendor, caplog, case):
    path, request, whole, events = CASES[case]
    rng, reply = random.Random(case), {}

    async def answer(request, _):
        return web.Response(**reply)

    upstreams = {
        "main": {"base_url": vendor.url, "prompt_cache": "markers", "retries": 0},
        "claude": {"base_url": vendor.url, "kind": "anthropic", "models": ["claude"]},
    }
    budget = {"daily_usd": 10**9, "allow_unpriced": True}
    policies = {
        "dedupe": "off",
        "json_guard": {"stop_retries": "never", "buffer_streams": True},
        "tools": {"allow": ["f*"]},
        "keep_warm": {"minutes": 9},
        "trial": {"models": ["cheap"]},
        "flex": "enforce",
    }
    app = {
        "preset": "support",
        "policies": policies,
        "budget": budget,
        "holdout_percent": 10,
        "capture": True,
    }
    proxy, vendor.answer = await start_proxy(upstreams=upstreams, apps={"default": app}), answer
    for _ in range(ROUNDS):
        sent = request | {"stream": (is_stream := rng.random() < 0.5)}
        answered = events if is_stream else whole
        if rng.random() < 0.5:
            sent = damaged(sent, rng)
        else:
            answered = damaged(answered, rng)
        reply = {"text": json.dumps(answered), "content_type": "application/json"}
        if is_stream and isinstance(answered, list):
            text = "".join(f"data: {json.dumps(each)}\n\n" for each in answered) + DONE.decode()
            reply = {
                "text": spliced(text, rng) if rng.random() < 0.2 else text,
                "content_type": "text/event-stream",
            }
        response = await proxy.client.post(f"/v1/{path}", data=json.dumps(sent))
        await response.read()
        ours = [record for record in caplog.records if record.name.startswith("tokenweir")]
        crashes = [record.exc_info for record in ours if record.exc_info]
        assert (response.status == 500, crashes) == (False, []), (sent, reply)
    report = await (await proxy.client.get("/api/report")).json()
    assert report["totals"]["requests"] == ROUNDS


async def test_no_line_crashes_a_replay_or_a_policy():
    rng, skipped = random.Random(0), []
    rows = [
        CHAT,
        {"request": CHAT, "response": CASES["chat"][2], "time": "2027-01-01T00:00:00Z", "app": "a"},
    ]
    rows.append(
        {"body": RESPONSES, "response": {"body": CASES["responses"][2]}, "timestamp": 1.8e9}
    )
    lines = [json.dumps(damaged(rng.choice(rows), rng)) for _ in range(3 * ROUNDS)]
    text = "\n".join(spliced(line, rng) if rng.random() < 0.2 else line for line in lines)
    upstream = {"base_url": "http://127.0.0.1", "cheap_model": "cheap", "prompt_cache": "markers"}
    app = {
        "preset": "support",
        "policies": {
            "tools": {"allow": ["f*"]},
            "keep_warm": {"minutes": 9},
            "trial": {"models": ["cheap"]},
            "flex": "enforce",
        },
    }
    config = Config(upstreams={"u": upstream}, apps={"default": app})
    chain = config.chain_for("default")
    assert set(chain.modes.values()) == {"enforce"}
    assert [policy.name for policy in chain.policies if policy.missing_setting()] == []
    simulator = Simulator(config, None)
    forecast, read = Forecast("", simulator), 0
    log = io.BufferedReader(io.BytesIO(text.encode()))
    async for line in LogReader(None, lambda *why: skipped.append(why)).lines(log):
        read += 1
        for recorded in line.turns:
            with contextlib.suppress(ApiError):
                await forecast.add(line, recorded)
    assert read + len(skipped) == len([line for line in text.split("\n") if line.strip()])
    assert simulator.failures == {}
    assert json.loads(as_json(forecast.result()))["totals"]["requests"] > ROUNDS


def test_damaged_json_is_extracted_as_json_and_never_compacted_into_something_longer():
    rng, intact, mended, shortened = random.Random(0), 0, 0, 0
    for _ in range(10 * ROUNDS):
        text = spliced(json.dumps({"orders": orders(3), "note": 'a "b" \\ {c}'}, indent=1), rng)
        found, compacted = extract(f"Sure: {text} Done.", strip_prose=True), compact(text, "data")
        by_default = extract(f"Sure: {text}")
        assert by_default is None or is_json(by_default)
        if is_json(text):
            assert found == by_default == text.strip()
            intact += 1
        elif found is not None:
            json.loads(found)
            mended += 1
        assert len(compacted) <= len(text)
        shortened += len(compacted) < len(text)
    assert min(intact, mended, shortened) > ROUNDS / 10
