"""The model recalls a left-out turn, and each client sees one ordinary reply."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest
from openai import AsyncOpenAI
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.support.clients import output_of
from tests.support.messages import requests_of, user
from tests.support.recalling_model import (
    ANSWER,
    ANSWERING_USAGE,
    ASKING_USAGE,
    FIRST_WORDS,
    NEEDED,
    QUESTION,
    RECALL,
    RecallingModel,
    long_conversation,
)

if not os.environ.get("CI"):
    pytest.importorskip(
        "langchain_openai", reason="run `uv run --group clients pytest tests/clients`"
    )

from langchain_openai import ChatOpenAI

ROUTES = [("chat", "strong"), ("chat", "claude-test"), ("responses", "strong")]
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"name": "weather", "parameters": PARAMETERS}
BOTH_CALLS = [a + b for a, b in zip(ASKING_USAGE, ANSWERING_USAGE, strict=True)]


class Seen(NamedTuple):
    text: str
    calls: list
    usage: list
    everything: str


class Scene:
    """A conversation that has reached a checkpoint, on one route."""

    def __init__(self, proxy, vendor, api, model, speaks_first, has_tool):
        self.proxy, self.vendor, self.api, self.model = proxy, vendor, api, model
        self.speaks_first, self.has_tool = speaks_first, has_tool
        self.branches = 0
        self.url, self.messages = str(proxy.client.make_url("/v1")), long_conversation()
        tool = {"function": WEATHER} if api == "chat" else WEATHER
        self.tools = {"tools": [{"type": "function", **tool}]} if has_tool else {}

    async def grow(self):
        chat = self.api == "chat"
        path, field = ("chat/completions", "messages") if chat else ("responses", "input")
        for messages in requests_of(self.messages):
            body = {"model": self.model, field: messages, **self.tools}
            reply = await self.proxy.client.post(
                f"/v1/{path}", json=body, headers={"Authorization": "Bearer k"}
            )
            assert reply.status == 200, await reply.text()
            await self.proxy.settle()
        assert NEEDED.encode() not in self.vendor.last.raw
        self.vendor.received.clear()

    def asking(self):
        """A new branch of the conversation, which has recalled nothing yet."""
        self.branches += 1
        return [*self.messages, user(QUESTION + " Please." * self.branches)]

    def check(self, seen, is_stream):
        first, second = self.vendor.received[:2]
        del self.vendor.received[:2]
        assert (NEEDED.encode() in first.raw, NEEDED.encode() in second.raw) == (False, True)
        said_first = FIRST_WORDS if self.speaks_first and is_stream else ""
        assert seen.text == said_first + ("" if self.has_tool else ANSWER)
        assert seen.calls == ([["weather", {"city": "Oslo"}]] if self.has_tool else [])
        assert seen.usage == BOTH_CALLS
        assert RECALL not in seen.everything
        assert "Guess" not in seen.everything


@pytest.fixture(params=ROUTES, ids="-".join)
def route(request):
    return request.param


@pytest.fixture(
    params=[(False, False), (True, False), (True, True)],
    ids=["calls_at_once", "speaks_first", "beside_the_apps_tool"],
)
async def scene(request, route, start_proxy, vendor):
    speaks_first, has_tool = request.param
    vendor.answer = RecallingModel(speaks_first)
    kind = "anthropic" if route[1].startswith("claude") else "openai"
    proxy = await start_proxy({"kind": kind, "cheap_model": "cheap"})
    scene = Scene(proxy, vendor, *route, speaks_first, has_tool)
    await scene.grow()
    yield scene
    assert {entry.outcome for entry in proxy.entries} == {"ok"}


def seen_in_completion(reply, events=()):
    [choice], usage = reply.choices, reply.usage
    calls = [call.function for call in choice.message.tool_calls or ()]
    assert choice.message.role == "assistant"
    assert choice.finish_reason == ("tool_calls" if calls else "stop")
    assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
    return Seen(
        choice.message.content or "",
        [[call.name, json.loads(call.arguments)] for call in calls],
        [usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens],
        repr([reply, events]),
    )


def seen_in_response(reply, events=()):
    usage, calls = reply.usage, [item for item in reply.output if item.type != "message"]
    assert reply.status == "completed"
    assert usage.total_tokens == usage.input_tokens + usage.output_tokens
    return Seen(
        reply.output_text,
        [[call.name, json.loads(call.arguments)] for call in calls],
        [usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens],
        repr([reply, events]),
    )


async def through_chat(sdk, how, messages, **asked):
    api = sdk.chat.completions
    if how == "plain":
        return seen_in_completion(await api.create(messages=messages, **asked))
    asked |= {"messages": messages, "stream_options": {"include_usage": True}}
    if how == "events":
        chunks = [chunk async for chunk in await api.create(stream=True, **asked)]
        state = ChatCompletionStreamState()
        for chunk in chunks:
            state.handle_chunk(chunk)
        reply = state.get_final_completion()
    else:
        async with api.stream(**asked) as stream:
            chunks = [event.chunk async for event in stream if event.type == "chunk"]
            reply = await stream.get_final_completion()
    assert {chunk.id for chunk in chunks} == {reply.id}
    assert sum(bool(c.finish_reason) for chunk in chunks for c in chunk.choices) == 1
    assert sum(bool(chunk.usage) for chunk in chunks) == 1
    return seen_in_completion(reply, chunks)


async def through_responses(sdk, how, messages, **asked):
    api = sdk.responses
    if how == "plain":
        return seen_in_response(await api.create(input=messages, **asked))
    if how == "events":
        events = [event async for event in await api.create(input=messages, stream=True, **asked)]
        reply = events[-1].response
    else:
        async with api.stream(input=messages, **asked) as stream:
            events = [event async for event in stream]
            reply = await stream.get_final_response()

    def of_type(name):
        return [event for event in events if event.type == f"response.{name}"]

    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert len(of_type("created")) == len(of_type("completed")) == 1
    assert "".join(event.delta for event in of_type("output_text.delta")) == reply.output_text
    items = list(enumerate(item.id for item in reply.output))
    for name in ("output_item.added", "output_item.done"):
        assert [(event.output_index, event.item.id) for event in of_type(name)] == items
    return seen_in_response(reply, events)


@pytest.fixture
async def sdk(scene):
    async with AsyncOpenAI(base_url=scene.url, api_key="k", max_retries=0) as sdk:
        yield sdk


async def ask_with_openai_python(scene, sdk, how, **options):
    through = through_chat if scene.api == "chat" else through_responses
    seen = await through(sdk, how, scene.asking(), model=scene.model, **scene.tools, **options)
    scene.check(seen, is_stream=how != "plain")


async def test_openai_python(scene, sdk):
    await ask_with_openai_python(scene, sdk, "plain")
    await ask_with_openai_python(scene, sdk, "events")


async def test_the_stream_helpers_of_openai_python(scene, sdk):
    await ask_with_openai_python(scene, sdk, "helper", store=False)
    await ask_with_openai_python(scene, sdk, "helper")


@pytest.mark.parametrize("route", [("responses", "strong")], ids="-".join)
async def test_a_streamed_response_is_continued_from_the_call_that_answered(scene, sdk, vendor):
    """The vendor's record of the first call ends in a tool call that nobody will answer."""
    asked = {"model": scene.model, **scene.tools}
    stream = await sdk.responses.create(input=scene.asking(), stream=True, **asked)
    ids = [event.response.id async for event in stream if hasattr(event, "response")]
    answered = f"resp_{vendor.answer.calls}"
    # Some clients keep the id that opens the stream, and some the one that ends it.
    for at in (-1, 0):
        await sdk.responses.create(input=f"Go on {at}.", previous_response_id=ids[at], **asked)
        assert vendor.last.body["previous_response_id"] == answered


async def test_langchain(scene):
    llm = ChatOpenAI(
        base_url=scene.url,
        api_key="k",
        model=scene.model,
        use_responses_api=scene.api == "responses",
        stream_usage=True,
        max_retries=0,
    )
    if scene.has_tool:
        llm = llm.bind_tools([WEATHER])
    for is_stream in (False, True):
        messages = scene.asking()
        if is_stream:
            parts = [chunk async for chunk in llm.astream(messages)]
        else:
            parts = [await llm.ainvoke(messages)]
        reply = sum(parts[1:], parts[0])
        usage = reply.usage_metadata
        cached = usage["input_token_details"]["cache_read"]
        calls = [[c["name"], c["args"]] for c in reply.tool_calls + reply.invalid_tool_calls]
        tokens = [usage["input_tokens"], cached, usage["output_tokens"]]
        scene.check(Seen(reply.text, calls, tokens, repr(parts)), is_stream)


async def test_the_vercel_ai_sdk(node, scene):
    cases = [
        {"messages": scene.asking(), "is_stream": is_stream, "has_tool": scene.has_tool}
        for is_stream in (False, True)
    ]
    script = Path(__file__).parent / "node/recall.mjs"
    output = await output_of(node, script, scene.url, scene.api, scene.model, json.dumps(cases))
    for case, seen in zip(cases, json.loads(output), strict=True):
        scene.check(Seen(**seen), case["is_stream"])
