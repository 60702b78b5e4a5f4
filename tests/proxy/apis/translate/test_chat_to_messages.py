import functools
import hashlib
import json

import anthropic
import openai
import pytest
from aiohttp import web

from tests.support import model
from tests.support.messages import assistant, calling, chat, requests_of, result, system, tool, user
from tests.support.vendor import failing
from tokenweir_policies.core.costs import Usage

THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
CALLS = [
    {"type": "tool_use", "id": "toolu_1", "name": "find", "input": {"city": "奥斯陆"}},
    {"type": "tool_use", "id": "toolu_2", "name": "now", "input": {}},
]


@pytest.fixture
async def claude(start_proxy, vendor):
    vendor.answer = model.answer
    return await start_proxy({"kind": "anthropic", "prompt_cache": None, "drop_params": ["seed"]})


def saying(*blocks, stop="end_turn"):
    async def answer(request, _):
        return await model.as_anthropic(
            request, await request.json(), model.message_of(*blocks, stop=stop)
        )

    return answer


def text(words):
    return {"type": "text", "text": words}


async def test_a_conversation_is_translated(claude, vendor):
    parts = [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}},
        {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
        {"type": "file", "file": {"file_data": "data:application/pdf;base64,BBBB"}},
    ]
    rounds = [calling("find", {"n": 2**70}, id="a.1"), result("x", id="a.1")] * 2
    later = [
        user("Go on."),
        assistant(" "),
        {"role": "developer", "content": "Be kind."},
        user("Now."),
    ]
    response = await claude.chat(
        [system("Be exact."), user(parts), *rounds, *later], tools=[tool("find")]
    )
    sent = vendor.last.body
    assert (response.status, vendor.last.path) == (200, "/v1/messages")
    assert (vendor.last.headers["x-api-key"], "authorization" in vendor.last.headers) == (
        "sk-caller",
        False,
    )
    assert sent["system"] == [text("Be exact.")]
    assert [turn["role"] for turn in sent["messages"]] == ["user", "assistant"] * 2 + ["user"]
    assert [block["source"]["type"] for block in sent["messages"][0]["content"]] == [
        "base64",
        "url",
        "base64",
    ]
    assert sent["messages"][3]["content"] == [
        {"type": "tool_use", "id": "a_1_2", "name": "find", "input": {"n": 2**70}}
    ]
    answered = {"type": "tool_result", "tool_use_id": "a_1_2", "content": [text("x")]}
    later_system = text("<system_message>\nBe kind.\n</system_message>")
    assert sent["messages"][4]["content"] == [answered, text("Go on."), later_system, text("Now.")]


SCHEMA = {"type": "object", "properties": {"minimum": {"type": "integer", "minimum": 1}}}
CLOSED = {
    "type": "object",
    "properties": {"minimum": {"type": "integer", "description": "(minimum 1)"}},
}


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"max_completion_tokens": 9, "stop": "END"}, {"max_tokens": 9, "stop_sequences": ["END"]}),
        ({"tool_choice": "required"}, {"tool_choice": {"type": "any"}}),
        ({"tool_choice": tool("b")}, {"tool_choice": {"type": "tool", "name": "b"}}),
        (
            {"parallel_tool_calls": False},
            {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
        ),
        (
            {"reasoning_effort": "low", "user": "u"},
            {
                "output_config": {"effort": "low"},
                "metadata": {"user_id": hashlib.sha256(b"u").hexdigest()},
            },
        ),
        (
            {
                "n": 1,
                "temperature": 1,
                "frequency_penalty": 0,
                "store": False,
                "seed": 7,
                "stop": None,
            },
            {},
        ),
        (
            {
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"name": "n", "schema": SCHEMA},
                }
            },
            {
                "output_config": {
                    "format": {
                        "type": "json_schema",
                        "schema": CLOSED | {"additionalProperties": False},
                    }
                }
            },
        ),
    ],
)
async def test_parameters_are_translated(claude, vendor, given, sent):
    assert (await claude.chat(tools=[tool("a"), tool("b")], **given)).status == 200
    rest = {k: v for k, v in vendor.last.body.items() if k not in ("model", "messages", "tools")}
    assert rest == {"max_tokens": 4096} | sent


@pytest.mark.parametrize(
    "given",
    [{"n": 2}, {"logprobs": True}, {"presence_penalty": 1}, {"temperature": 0.2}, {"novel": 1}],
    ids=str,
)
async def test_what_cannot_be_honoured_is_named(claude, vendor, given):
    response = await claude.chat(model="claude-sonnet-5-6", **given)
    assert (response.status, [(await response.json())["error"]["param"]]) == (400, list(given))
    assert not vendor.received


@pytest.mark.parametrize("stream", [False, True])
async def test_a_reply_is_translated_and_its_thinking_finds_its_way_back(claude, vendor, stream):
    vendor.answer = saying(THINKING, text("Let me see."), *CALLS, stop="tool_use")
    completions, asked = (
        claude.sdk().chat.completions,
        {"model": "strong", "messages": [user("Hm?")]},
    )
    if stream:
        async with completions.stream(**asked, stream_options={"include_usage": True}) as events:
            reply = await events.get_final_completion()
    else:
        reply = await completions.create(**asked)
    [choice] = reply.choices
    arguments = [json.loads(call.function.arguments) for call in choice.message.tool_calls]
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Let me see.")
    assert (arguments, reply.usage.prompt_tokens) == ([call["input"] for call in CALLS], 1000)
    assert (await claude.booked()).usage == Usage(1000, 800, 100, 50)
    results = [result("x", call["id"]) for call in CALLS]
    await claude.chat([user("Hm?"), choice.message.model_dump(), *results])
    assert vendor.last.body["messages"][1]["content"] == [THINKING, text("Let me see."), *CALLS]


@pytest.mark.parametrize(
    ("stop", "finish"), [("max_tokens", "length"), ("refusal", "content_filter")]
)
async def test_stop_reasons(claude, vendor, stop, finish):
    vendor.answer = saying(text("Well"), stop=stop)
    assert (await (await claude.chat()).json())["choices"][0]["finish_reason"] == finish


async def test_errors_have_openais_shape(claude, vendor):
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}}
    begun = model.message_events(model.message_of(text("Well")))[:4]

    async def answer(events, request, _):
        return (
            await model.send_events(request, events)
            if events
            else web.json_response(error, status=529)
        )

    for events, said in ((None, "Busy."), ([*begun, error], "Busy."), (begun, "broke off")):
        vendor.answer = functools.partial(answer, events)
        with pytest.raises(openai.APIError, match=said):
            create = claude.sdk(max_retries=0).chat.completions.create
            async for _ in await create(model="strong", messages=[user("Hm?")], stream=True):
                pass


async def test_a_growing_conversation_gets_markers(claude, vendor):
    for messages in requests_of(
        [*chat(3, 500), user("Find it."), calling("f"), result("x"), assistant("")]
    ):
        await claude.chat(messages)
    [last] = vendor.last.body["messages"][-1]["content"]
    assert (last["type"], last["cache_control"]) == ("tool_result", {"type": "ephemeral"})
    assert vendor.last.raw.count(b"cache_control") <= 4


@pytest.mark.parametrize("stream", [False, True])
async def test_anthropics_own_sdk_is_relayed_and_metered(claude, stream):
    client = anthropic.AsyncAnthropic(base_url=str(claude.client.make_url("")), api_key="sk-ant")
    asked = {"model": "strong", "max_tokens": 99, "messages": [user("Where is it?")]}
    if stream:
        async with client.messages.stream(**asked) as events:
            message = await events.get_final_message()
    else:
        message = await client.messages.create(**asked)
    entry = await claude.booked()
    assert (message.content[0].text, entry.usage) == ("It is in Oslo.", Usage(1000, 800, 100, 50))


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/chat/completions"])
async def test_a_stream_that_ends_early_is_booked_for_what_was_written(claude, vendor, path):
    async def answer(request, _):
        thinking = THINKING | {"thinking": "hmm " * 900}
        return await model.send_events(
            request, model.message_events(model.message_of(thinking))[:-2]
        )

    vendor.answer = answer
    body = {"model": "strong", "messages": [user("Hm?")], "stream": True}
    await (await claude.client.post(path, json=body)).read()
    entry = await claude.booked()
    assert (entry.usage, entry.is_estimated) == (Usage(1000, 800, 100, 903), True)


async def test_anthropics_key_goes_to_anthropic_where_no_model_is_named(start_proxy, vendor):
    upstreams = {
        "openai": {"base_url": f"{vendor.url}/openai"},
        "claude": {"base_url": vendor.url, "kind": "anthropic", "models": ["claude*"]},
    }
    proxy = await start_proxy(upstreams=upstreams)
    await proxy.client.get(
        "/v1/files", headers={"anthropic-version": "2023-06-01", "x-api-key": "k"}
    )
    assert vendor.last.path == "/v1/files"


async def test_the_model_list_does_not_hide_a_bad_key(claude, vendor):
    vendor.answer = failing(401)
    assert (await claude.client.get("/v1/models")).status == 401


@pytest.mark.parametrize(("given", "sent"), [("low", "low"), ("max", "medium")])
async def test_anthropics_own_effort_field_obeys_the_ceiling(start_proxy, vendor, given, sent):
    vendor.answer = model.answer
    policies = {"output_cap": {"max_effort": "medium"}}
    proxy = await start_proxy({"kind": "anthropic"}, policies=policies)
    await proxy.chat(model="claude-opus-5", output_config={"effort": given})
    assert vendor.last.body["output_config"] == {"effort": sent}
