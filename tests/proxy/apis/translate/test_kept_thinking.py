import hashlib
import json

import pytest

from tests.support import model
from tests.support.messages import prose, result, system, tool, user
from tokenweir.apis.chat.streams import from_events
from tokenweir.apis.translate.kept_thinking import LIFETIME_SECONDS

TOOLS = [tool("find"), tool("refund")]


def signature_of(body, end=None):
    """Binds all that was sent before the block, except for markers."""
    text = json.dumps([body.get("system"), body["tools"], body["messages"][:end]])
    bare = json.loads(text, object_hook=lambda o: {k: o[k] for k in o if k != "cache_control"})
    return hashlib.sha256(json.dumps(bare).encode()).hexdigest()


async def thinking_claude(request, _):
    body = await request.json()
    thinking = {"type": "thinking", "thinking": "Secret plan.", "signature": signature_of(body)}
    call = {"type": "tool_use", "id": f"toolu_{len(body['messages'])}", "name": "find", "input": {}}
    return await model.as_anthropic(
        request, body, model.message_of(thinking, call, stop="tool_use")
    )


def valid_thinking(body):
    """For each block sent, whether it follows the prefix that produced it."""
    return [
        block["signature"] == signature_of(body, at)
        for at, turn in enumerate(body["messages"])
        for block in turn["content"]
        if block["type"] == "thinking"
    ]


class Agent:
    def __init__(self, proxy):
        self.proxy, self.returns_thinking = proxy, False
        self.messages = [system(prose(0, 1200)), user("Find it.")]

    async def step(self, model="claude-sonnet-5-6", **fields):
        response = await self.proxy.chat(self.messages, model=model, tools=TOOLS, **fields)
        self.received = await response.read()
        reply = json.loads(from_events(self.received) if fields.get("stream") else self.received)
        message = reply["choices"][0]["message"]
        if not self.returns_thinking:
            del message["thinking_blocks"]
        self.messages += [
            message,
            result(prose(len(self.messages)), message["tool_calls"][0]["id"]),
        ]


@pytest.fixture
def now():
    return [1_800_000_000.0]


@pytest.fixture
async def agent(start_proxy, vendor, now):
    vendor.answer = thinking_claude
    return Agent(
        await start_proxy({"kind": "anthropic", "prompt_cache": None}, clock=lambda: now[0])
    )


def allowing(*names):
    return {
        "type": "allowed_tools",
        "allowed_tools": {"mode": "auto", "tools": [*map(tool, names)]},
    }


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("returns_thinking", [False, True])
async def test_a_tool_loop_keeps_its_thinking_and_prefix(agent, vendor, stream, returns_thinking):
    agent.returns_thinking = returns_thinking
    await agent.step(stream=stream)
    await agent.step(stream=stream, tool_choice=allowing("find"))
    assert "other than: find" in vendor.last.body["messages"][-1]["content"][-1]["text"]
    agent.messages.append(system("Hurry."))
    await agent.step(stream=stream, tool_choice=allowing("refund"))
    await agent.step(stream=stream)
    assert (valid_thinking(vendor.last.body), len(vendor.received)) == ([True] * 3, 4)


async def test_returned_thinking_brings_its_note_back_when_the_store_has_lost_it(
    agent, vendor, now
):
    agent.returns_thinking = True
    await agent.step(tool_choice=allowing("find"))
    now[0] += LIFETIME_SECONDS + 1
    await agent.step()
    assert valid_thinking(vendor.last.body) == [True]


async def test_thinking_stays_out_after_its_prefix_has_changed(agent, vendor):
    await agent.step()
    await agent.step()
    agent.messages[3] = agent.messages[3] | {"content": "Edited."}
    await agent.step()
    assert valid_thinking(vendor.last.body) == [True]
    await agent.step()
    assert valid_thinking(vendor.last.body) == [True, True]


async def test_thinking_is_kept_for_its_own_caller_and_off_the_disk(agent, vendor, tmp_path):
    await agent.step()
    await agent.step(key="sk-another")
    assert valid_thinking(vendor.last.body) == []
    await agent.proxy.client.close()
    assert not any(b"Secret plan" in file.read_bytes() for file in (tmp_path / "data").iterdir())


async def test_a_budget_is_left_out_of_a_loop_that_has_lost_its_thinking(agent, vendor, now):
    asked = {"model": "claude-haiku-4-5", "reasoning_effort": "low"}
    await agent.step(**asked)
    agent.messages[0] = system("This model's blocks outlast an edit.")
    await agent.step(**asked)
    assert ("thinking" in vendor.last.body, len(valid_thinking(vendor.last.body))) == (True, 1)
    now[0] += LIFETIME_SECONDS + 1
    await agent.step(**asked)
    assert ("thinking" in vendor.last.body, valid_thinking(vendor.last.body)) == (False, [])


async def test_each_ping_and_thinking_event_keeps_the_stream_alive(agent):
    await agent.step(stream=True)
    assert agent.received.count(b": keep-alive\n\n") == 4
