import json

import openai
import pytest
from aiohttp import web
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from tests.support import model
from tests.support.messages import orders, prose, user
from tokenweir.apis.responses.streams import ResponsesStream, from_events
from tokenweir.http.headers import POLICIES

CANNED = {"intents": {"answers": {"greeting": {"reply": "Canned."}}}}
FIND = {"type": "function", "name": "find", "parameters": {"type": "object"}}


@pytest.fixture
def start(start_proxy, vendor):
    vendor.answer = model.answer

    async def start(upstream=None, **policies):
        proxy = await start_proxy(upstream, policies=policies)

        def post(input="Where is it?", **fields):
            return proxy.client.post(
                "/v1/responses", json={"model": "strong", "input": input, **fields}
            )

        proxy.post = post
        return proxy

    return start


def tool_round(number, output):
    return [
        {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": "opaque"},
        {"type": "function_call", "call_id": f"c{number}", "name": "find", "arguments": "{}"},
        {"type": "function_call_output", "call_id": f"c{number}", "output": output},
    ]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_call_is_relayed_as_it_came_and_metered(start, vendor, stream):
    proxy = await start()
    body = b'{ "model":"strong", "input":"Hm?", "tools":[%b], "stream":%b }' % (
        json.dumps(FIND).encode(),
        json.dumps(stream).encode(),
    )
    await (await proxy.client.post("/v1/responses", data=body)).read()
    entry = await proxy.booked()
    assert (vendor.last.raw, entry.cost, entry.tools, entry.outcome) == (
        body,
        2_500_000,
        ("find",),
        "ok",
    )


async def test_policies_act_and_reasoning_stays_with_its_call(start, vendor):
    proxy = await start(output_cap={"max_tokens": 300, "brevity": True}, tools={"allow": ["find"]})
    items, tools = [user("List my orders.")], [FIND, FIND | {"name": "other"}]
    for number in range(20):
        items += tool_round(number, json.dumps(orders(40), indent=2))
        response = await proxy.post(items, instructions="Be exact.", tools=tools)
        await proxy.settle()
        items += [{"role": "assistant", "content": prose(number, 300)}, user(prose(-number, 300))]
    sent = [each.body for each in vendor.received if "tools" in each.body][-1]
    assert response.headers[POLICIES] == "tools,clean,history,output_cap"
    own, added = sent["tools"]
    assert (own, added["name"], sent["max_output_tokens"]) == (FIND, "recall_earlier_turns", 300)
    assert sent["instructions"].startswith("Be exact.\n\nAnswer briefly")
    assert sent["input"][-3:-1] == tool_round(19, "")[:2]
    kinds = " ".join(item.get("type", "") for item in sent["input"])
    assert not kinds.replace("reasoning function_call function_call_output", "").strip()
    [summary, *_] = (each.body for each in vendor.received if "tools" not in each.body)
    assert summary["store"] is False


@pytest.mark.parametrize("hidden", [{"previous_response_id": "resp_1"}, {"conversation": "conv_1"}])
async def test_a_hidden_history_gets_no_local_answer(start, vendor, hidden):
    proxy = await start(**CANNED)
    assert (await (await proxy.post("hello", **hidden)).json())["id"] == "resp_1"
    assert vendor.last.body == {"model": "strong", "input": "hello", **hidden}


async def test_a_local_stream_has_the_proper_events(start):
    proxy = await start(**CANNED)
    lines = (await (await proxy.post("hello", stream=True)).text()).splitlines()
    events = [TypeAdapter(ResponseStreamEvent).validate_json(line[6:]) for line in lines[1::3]]
    assert [event.type.removeprefix("response.") for event in events] == (
        "created in_progress output_item.added content_part.added output_text.delta "
        "output_text.done content_part.done output_item.done completed"
    ).split()
    assert [event.sequence_number for event in events] == list(range(9))
    assert (events[-1].response.output_text, events[-1].response.usage.total_tokens) == (
        "Canned.",
        0,
    )


@pytest.mark.parametrize("cited_by", ["response id", "item id", "item"])
async def test_the_vendor_never_sees_a_local_id(start, vendor, cited_by):
    proxy = await start(**CANNED)
    local = await (await proxy.post("hello")).json()
    [item], question = local["output"], user("Where is it?")
    fields = {
        "response id": {"input": [question], "previous_response_id": local["id"]},
        "item id": {
            "input": [user("hello"), {"type": "item_reference", "id": item["id"]}, question]
        },
        "item": {"input": [user("hello"), item, question]},
    }[cited_by]
    assert (await proxy.post(**fields)).status == 200
    sent = vendor.last.body["input"]
    assert (sent[0], "Canned." in str(sent[1]), sent[2]) == (user("hello"), True, question)


async def test_another_caller_cannot_cite_a_local_answer(start):
    proxy = await start(**CANNED)
    local = await (await proxy.post("hello")).json()
    with pytest.raises(openai.BadRequestError, match="was not found"):
        await proxy.sdk().responses.create(
            model="strong", input="Hm?", previous_response_id=local["id"]
        )


@pytest.mark.parametrize("stream", [False, True])
async def test_json_is_repaired(start, vendor, stream):
    async def fenced(request, _):
        response = model.response_of("```json\n{'a': 1,}\n```")
        if stream:
            return await model.send_events(request, model.response_events(response))
        return web.json_response(response)

    proxy = await start(json_guard={"buffer_streams": True})
    vendor.answer = fenced
    text = await (await proxy.post(text={"format": {"type": "json_object"}}, stream=stream)).text()
    assert r"{\"a\":1}" in text and "```" not in text


async def test_a_broken_stream_makes_the_sdk_raise(start, vendor):
    async def broken(request, _):
        return await model.send_events(
            request, [*model.response_events(model.response_of("x"))][:-1]
        )

    proxy = await start()
    vendor.answer = broken
    with pytest.raises(openai.APIError, match="broke off"):
        async for _ in await proxy.sdk().responses.create(model="strong", input="Hm?", stream=True):
            pass


async def test_a_stored_prompt_is_relayed_and_a_background_call_is_unpriced(start, vendor):
    async def queued(request, _):
        return web.json_response(model.response_of(status="queued", output=[], usage=None))

    proxy = await start()
    stored = await proxy.client.post("/v1/responses", json={"prompt": {"id": "pmpt_1"}})
    assert (await stored.json())["id"] == "resp_1"
    vendor.answer = queued
    await proxy.post(background=True)
    assert (await proxy.booked(2)).cost is None


async def test_instructions_are_marked_only_for_an_app_that_resends_its_history(start, vendor):
    proxy, rules = await start({"prompt_cache": "markers"}), prose("rules", 1200)

    async def keeps_the_field(input, **fields):
        await proxy.post(input, instructions=rules, **fields)
        assert vendor.last.raw.count(rules.encode()) == 1
        return "instructions" in vendor.last.body

    assert await keeps_the_field("One.") and await keeps_the_field("Two.")
    assert not await keeps_the_field(
        [user("Two."), {"role": "assistant", "content": "Yes."}, user("So?")]
    )
    assert not await keeps_the_field("Three.")
    assert "cache_control" in vendor.last.body["input"][0]["content"][0]
    assert await keeps_the_field("Four.", previous_response_id="resp_1")


@pytest.mark.parametrize(
    "first",
    [
        b'data: {"type": "response.created", "response": {"metadata": {"type": "error"}}}\n\n',
        b'dat: {"type": "response.completed"}\n\n',
    ],
)
def test_only_an_events_own_type_ends_a_stream(first):
    (stream := ResponsesStream()).feed(first)
    assert not stream.has_ended
    with pytest.raises(ValueError, match="not enough values"):
        from_events(first)
