"""The policies on Anthropic's Messages API, through its own SDK."""

import json

import anthropic
import pytest
from aiohttp import web

from tests.support import model
from tests.support.claude import MARKER, as_messages, with_own_marker
from tests.support.messages import (
    calling,
    chat,
    orders,
    prose,
    requests_of,
    result,
    system,
    tool,
    user,
)
from tests.support.model import message_events, message_of, send_events
from tests.support.vendor import failing

CLAUDE = {"kind": "anthropic", "prompt_cache": "markers", "cheap_model": "cheap"}
THINKING = {"type": "thinking", "thinking": "", "signature": "c2ln"}
RULES = system(prose("rules", 1500))


@pytest.fixture
def start(start_proxy, vendor):
    async def start(upstream=CLAUDE, **settings):
        vendor.answer = model.answer
        return await start_proxy(upstream, **settings)

    return start


async def ask(proxy, body, stream=False):
    url = str(proxy.client.make_url(""))
    async with anthropic.AsyncAnthropic(base_url=url, api_key="sk-caller", max_retries=0) as sdk:
        if not stream:
            return await sdk.messages.create(**body)
        async with sdk.messages.stream(**body) as events:
            return await events.get_final_message()


def two_results():
    calls = calling("list_orders", id="a")
    calls["tool_calls"] += calling("list_orders", id="b")["tool_calls"]
    messages = [RULES, user("List them."), calls, result(orders(40), "a"), result(orders(30), "b")]
    body = as_messages(messages, [tool("list_orders")])
    body["messages"][-1]["content"].append({"type": "text", "text": "And be quick."})
    return body


async def test_each_result_of_a_message_is_cleaned_and_the_message_stays_one(start, vendor):
    proxy, body = await start(), two_results()
    await ask(proxy, body)
    sent = vendor.last.body
    assert sent | {"messages": sent["messages"][:2]} == body | {"messages": body["messages"][:2]}
    first, second, text = sent["messages"][2]["content"]
    assert (first["tool_use_id"], second["tool_use_id"], text["text"]) == (
        "a",
        "b",
        "And be quick.",
    )
    assert all("columns" in each["content"] for each in (first, second))
    entry = await proxy.booked()
    assert (list(entry.policies), entry.tools) == (["clean"], ("list_orders",))


@pytest.mark.parametrize(
    ("change", "headers"),
    [
        (with_own_marker, {}),
        (lambda body: body | {"context_management": {"edits": []}}, {}),
        (lambda body: body, {"User-Agent": "claude-cli/2.1.0 (external, cli)"}),
    ],
    ids=["markers", "context management", "a known agent"],
)
async def test_an_agent_that_manages_itself_is_passed_on_byte_for_byte(
    start, vendor, change, headers
):
    proxy, raw = await start(), json.dumps(change(two_results()), indent=1).encode()
    headers = {"anthropic-beta": "one,two", **headers}
    for _ in range(3):
        await proxy.client.post("/v1/messages?beta=true", data=raw, headers=headers)
        assert (vendor.last.raw, vendor.last.path) == (raw, "/v1/messages?beta=true")
    assert vendor.last.headers["anthropic-beta"] == "one,two"


async def test_a_policy_with_settings_of_its_own_acts_on_it_too(start, vendor):
    proxy = await start(policies={"clean": "enforce"})
    await ask(proxy, with_own_marker(two_results()))
    first, _, text = vendor.last.body["messages"][2]["content"]
    assert "columns" in first["content"]
    assert text["cache_control"] == MARKER


async def test_pings_and_error_bodies_pass_unchanged(start, vendor):
    proxy, body = await start(), with_own_marker(two_results()) | {"stream": True}
    assert (
        'event: ping\ndata: {"type": "ping"}'
        in await (await proxy.client.post("/v1/messages", json=body)).text()
    )
    error = b'{"type": "error", "error": {"type": "invalid_request_error", "message": "too long"}}'

    async def refuse(request, _):
        return web.Response(status=400, body=error, content_type="application/json")

    vendor.answer = refuse
    response = await proxy.client.post("/v1/messages", json=body)
    assert (response.status, await response.read(), len(vendor.received)) == (400, error, 2)


async def test_a_growing_conversation_gets_markers(start, vendor):
    proxy = await start()
    messages = [RULES, user("Go."), calling("look"), result("sunny")]
    for end in (2, 4):
        await ask(proxy, as_messages(messages[:end], [tool("look")]))
    sent = vendor.last.body
    assert sent["system"] == [{"type": "text", "text": RULES["content"], "cache_control": MARKER}]
    assert sent["messages"][-1]["content"] == [
        {
            "type": "tool_result",
            "tool_use_id": "call_1",
            "content": "sunny",
            "cache_control": MARKER,
        }
    ]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_canned_answer(start, vendor, stream):
    proxy = await start(apps={"default": {"preset": "support"}})
    await ask(proxy, as_messages([user("Where is my parcel?")]))
    reply = await ask(proxy, as_messages([user("Hello!")]), stream)
    assert (reply.content[0].text, reply.stop_reason) == ("Hello! How can I help you?", "end_turn")
    assert len(vendor.received) == 1


@pytest.mark.parametrize("stream", [False, True])
async def test_json_is_repaired_and_thinking_stays(start, vendor, stream):
    proxy = await start(policies={"json_guard": {"expect": True, "buffer_streams": True}})
    message = message_of(THINKING, {"type": "text", "text": "```json\n{'id': 7,}\n```"})
    vendor.answer = lambda request, _: answer_with(request, message)
    thinking, text = (await ask(proxy, as_messages([user("The id?")]), stream)).content
    assert (thinking.signature, text.text) == ("c2ln", '{"id":7}')


async def answer_with(request, message):
    if (await request.json()).get("stream"):
        return await send_events(request, message_events(message))
    return web.json_response(message)


RECALL = {"type": "tool_use", "id": "toolu_1", "name": "recall_earlier_turns", "input": {}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("first", [[], [THINKING], [{"type": "text", "text": "One moment. "}]])
async def test_the_model_gets_back_what_history_left_out(start, vendor, stream, first):
    proxy, messages = await start(CLAUDE | {"prompt_cache": "none"}), chat(30, words=300)
    for request in requests_of(messages):
        vendor.answer = lambda request, _: answer_with(
            request, message_of({"type": "text", "text": "So."})
        )
        await ask(proxy, as_messages(request))
        await proxy.settle()
    assert any(b"[Left out" in each.raw for each in vendor.received[-2:])
    await ask(proxy, as_messages([*messages, user("Go on.")]))
    await proxy.settle()
    replies = [
        message_of(*first, RECALL, stop="tool_use"),
        message_of({"type": "text", "text": "Found."}),
    ]
    vendor.answer = lambda request, _: answer_with(request, replies.pop(0))
    reply = await ask(proxy, as_messages([*messages, user("Go on.")]), stream)
    said = "One moment. " * (stream and first != [] and first != [THINKING])
    assert "".join(block.text for block in reply.content) == f"{said}Found."
    assert (reply.stop_reason, reply.usage.output_tokens) == ("end_turn", 100)
    assert any(messages[2]["content"].encode() in each.raw for each in vendor.received[-2:])


async def test_an_effort_ceiling_holds_from_the_start_and_spares_what_is_signed(start, vendor):
    effort = {"output_config": {"effort": "high"}}
    first = as_messages([RULES, user("Go.")], [tool("look")], model="claude-opus-5-6", **effort)
    first["messages"].append({"role": "system", "content": "Work.", **effort})
    reply = {"role": "assistant", "content": [THINKING, {"type": "text", "text": "So."}]}
    second = first | {"messages": [*first["messages"], reply, user("On.")]}
    proxy = await start(
        apps={"default": {"scenes": {"low": {"output_cap": {"max_effort": "low"}}}}}
    )

    vendor.answer = lambda request, _: answer_with(request, message_of(*reply["content"]))

    async def efforts(body, scene, key):
        headers = {"x-tokenweir-scene": scene, "x-api-key": key, "User-Agent": "claude-cli/2"}
        await proxy.client.post("/v1/messages", json=body, headers=headers)
        sent = vendor.last.body
        return [each["output_config"]["effort"] for each in (sent, sent["messages"][1])]

    assert [await efforts(body, "low", "a") for body in (first, second)] == [["low", "low"]] * 2
    assert await efforts(first, "", "b") == ["high", "high"]
    assert await efforts(second, "low", "b") == ["low", "high"]


async def test_our_errors_have_anthropics_shape(start):
    proxy = await start(apps={"default": {"budget": {"daily_usd": 0}}})
    with pytest.raises(anthropic.APIStatusError) as refusal:
        await ask(proxy, as_messages([user("Why?")]))
    assert (refusal.value.body["type"], refusal.value.body["error"]["type"]) == (
        "error",
        "billing_error",
    )
    body = as_messages([RULES, user("Why?")])
    body["messages"].append({"content": "No role."})
    error = (await (await proxy.client.post("/v1/messages", json=body)).json())["error"]
    assert (error["type"], error["param"]) == ("invalid_request_error", "messages[1]")


async def test_a_broken_stream_ends_in_an_error_event(start, vendor):
    proxy = await start()
    events = message_events(message_of({"type": "text", "text": "Half"}))[:4]
    vendor.answer = lambda request, _: send_events(request, events)
    with pytest.raises(anthropic.APIStatusError, match="api_error"):
        await ask(proxy, as_messages([user("Why?")]), stream=True)


async def test_count_tokens_is_relayed_free(start, vendor):
    proxy, body = await start(), two_results()
    vendor.answer = lambda request, _: answer_with(request, {"input_tokens": 7})
    response = await proxy.client.post("/v1/messages/count_tokens", json=body)
    assert (await response.json(), vendor.last.body) == ({"input_tokens": 7}, body)
    assert (await proxy.booked()).cost == 0


@pytest.mark.parametrize(("kind", "status"), [("anthropic", 200), ("openai", 529)])
async def test_it_fails_over_only_to_an_upstream_with_the_same_api(start, vendor, kind, status):
    main = {"base_url": vendor.url, "retries": 0, "failover": {"upstream": "spare"}, **CLAUDE}
    spare = {"base_url": vendor.url, "kind": kind, "models": []}
    proxy = await start(upstreams={"main": main, "spare": spare})
    vendor.answer = failing(529, times=1)
    response = await proxy.client.post("/v1/messages", json=as_messages([user("Why?")]))
    assert response.status == status


async def flags_of(start, vendor, body, text, **policies):
    proxy = await start(policies=policies)
    vendor.answer = lambda request, _: answer_with(
        request, message_of({"type": "text", "text": text})
    )
    await proxy.client.post("/v1/messages", json=body)
    return (await proxy.booked()).flags


async def test_an_identifier_from_a_document_is_grounded(start, vendor):
    source = {"type": "text", "media_type": "text/plain", "data": "Order AB12345678"}
    body = as_messages([]) | {"messages": [user([{"type": "document", "source": source}])]}
    assert await flags_of(start, vendor, body, "It is AB12345678.", grounding="enforce") == ()


async def test_the_rest_of_a_prefilled_reply_is_not_taken_for_broken_json(start, vendor):
    body = as_messages([user("The id?"), {"role": "assistant", "content": "{"}])
    assert await flags_of(start, vendor, body, '"a": 1}', json_guard={"expect": True}) == ()


async def test_a_call_that_only_warms_the_cache_keeps_its_cap(start, vendor):
    body = as_messages([RULES, user("Warm up.")], max_tokens=0)
    await flags_of(start, vendor, body, "", output_cap={"max_tokens": 100})
    assert vendor.last.body["max_tokens"] == 0


async def test_new_screenshots_are_no_loop(start, vendor):
    messages = [user("Watch the screen.")]
    for number in range(3):
        image = {"type": "image", "source": {"type": "url", "url": f"https://example.com/{number}"}}
        messages += [calling("look"), result("") | {"content": [image]}]
    await flags_of(
        start, vendor, as_messages(messages, [tool("look")]), "So.", loop_guard={"max_repeats": 2}
    )
    assert "tool_choice" not in vendor.last.body


async def test_filtering_keeps_a_marker_and_what_a_tool_search_found(start, vendor):
    found = result("") | {"content": [{"type": "tool_reference", "tool_name": "found"}]}
    body = as_messages([user("Go."), calling("f"), found], map(tool, ("found", "f", "other")))
    body["tools"][0]["defer_loading"], body["tools"][2]["cache_control"] = True, MARKER
    await flags_of(start, vendor, body, "So.", tools={"allow": ["f"]})
    sent = [(each["name"], "cache_control" in each) for each in vendor.last.body["tools"]]
    assert sent == [("found", False), ("f", True)]
