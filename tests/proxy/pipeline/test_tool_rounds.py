"""The recall tool from the client's side: one ordinary reply, however many calls it took."""

import json

import pytest
from aiohttp import web

from tests.support.history import RECALL, chat_with, offers_recall, said
from tests.support.messages import assistant, calling, requests_of, text_of, tool, user
from tests.support.model import response_of
from tests.support.vendor import DONE, USAGE, completion, event, failing, open_stream, respond
from tokenweir.apis.chat.streams import from_events

DOG = "A good name for the greyhound is Biscuit."
MESSAGES = chat_with(*said(DOG), turns=14)
REQUEST = [*MESSAGES, user("Use that name.")]
CALL_COST = 2_500_000

streamed_or_not = pytest.mark.parametrize("stream", [False, True])


def call_of(name, /, **arguments):
    return calling(name, arguments, id=f"call_{name}")["tool_calls"][0]


def reply(text=None, *calls, breaks_off=False, signed=None):
    async def answer(request, body):
        finish = "tool_calls" if calls else "stop"
        if not body.get("stream"):
            return web.json_response(completion(text, finish=finish, tool_calls=calls or None))
        response, own = await open_stream(request), {"id": f"chatcmpl-{len(body['messages'])}"}
        deltas = [{"role": "assistant"}, *({"content": char} for char in text or "")]
        if signed:
            deltas.insert(1, {"reasoning_details": [{"signature": signed}]})
        deltas += [{"tool_calls": [call | {"index": at}]} for at, call in enumerate(calls)]
        for delta in deltas:
            await response.write(event(choices=[{"index": 0, "delta": delta}], **own))
        if not breaks_off:
            await response.write(event(finish=finish, **own))
            await response.write(event(choices=[], usage=USAGE, **own) + DONE)
        return response

    return answer


@pytest.fixture
def ask(start_proxy, vendor):
    """Sends a shortened request, which the vendor answers with these replies in turn."""

    async def ask(*answers, stream=False, settings=None, **fields):
        ask.proxy = proxy = await start_proxy(
            {"cheap_model": "cheap", "retries": 0}, **settings or {}
        )
        for request in requests_of(MESSAGES):
            await proxy.chat(request, **fields)
            await proxy.settle()
        waiting = iter(answers)

        def answer(request, body):
            return (next(waiting) if body["model"] == "strong" else respond)(request, body)

        vendor.answer, vendor.received = answer, []
        proxy.entries.clear()
        usage = {"stream_options": {"include_usage": True}} if stream else {}
        ask.response = await proxy.chat(REQUEST, stream=stream, **usage, **fields)
        ask.raw = await ask.response.read()
        await proxy.booked()
        await proxy.settle()
        ask.entry = next(entry for entry in proxy.entries if entry.kind == "request")
        ask.sent = [each.body for each in vendor.received if each.body["model"] == "strong"]
        assert offers_recall(ask.sent[0]) and RECALL.encode() not in ask.raw
        return json.loads(from_events(ask.raw) if stream and ask.response.ok else ask.raw)

    return ask


def message_of(whole):
    return whole["choices"][0]["message"]


@streamed_or_not
async def test_the_client_gets_one_reply_with_the_usage_of_both_calls(ask, stream):
    whole = await ask(reply(None, call_of(RECALL)), reply("Biscuit."), stream=stream)
    assert (message_of(whole)["content"], whole["choices"][0]["finish_reason"]) == (
        "Biscuit.",
        "stop",
    )
    assert whole["usage"] == {name: 2 * count for name, count in USAGE.items()}
    assert (ask.sent[1]["messages"], "tools" in ask.sent[1]) == (REQUEST, False)
    entry = ask.entry
    assert (entry.cost, entry.baseline, entry.tools) == (2 * CALL_COST, CALL_COST, ())
    assert (entry.saved, entry.flags) == ({"history": -CALL_COST}, ("recalled",))
    assert stream or ask.response.headers["x-tokenweir-cost-usd"] == "0.005"


async def test_text_that_has_been_streamed_is_continued(ask):
    whole = await ask(reply("Well. ", call_of(RECALL)), reply("Biscuit."), stream=True)
    assert message_of(whole) == {"role": "assistant", "content": "Well. Biscuit."}
    chunks = [json.loads(line[6:]) for line in ask.raw.split(b"\n\n") if b"{" in line]
    assert (len({chunk["id"] for chunk in chunks}), ask.raw.count(b'"role"')) == (1, 1)
    assert (ask.raw.count(b"[DONE]"), ask.sent[1]["messages"][-2]) == (1, assistant("Well. "))


@streamed_or_not
@pytest.mark.parametrize("order", [1, -1])
async def test_calls_made_beside_it_are_made_again_with_the_turns_in_view(ask, stream, order):
    first = [call_of("save", name="Rex"), call_of(RECALL)][::order]
    second = reply(None, call_of("save", name="Biscuit"))
    whole = await ask(reply(None, *first), second, stream=stream, tools=[tool("save")])
    assert [c["function"]["arguments"] for c in message_of(whole)["tool_calls"]] == [
        '{"name": "Biscuit"}'
    ]


@streamed_or_not
async def test_after_two_rounds_the_whole_history_goes(ask, stream):
    rounds = [reply(None, call_of(RECALL, turns=[turn])) for turn in (7, 9)]
    whole = await ask(*rounds, reply("Biscuit."), stream=stream)
    assert [offers_recall(body) for body in ask.sent] == [True, True, False]
    assert (ask.sent[2]["messages"], whole["usage"]["completion_tokens"]) == (REQUEST, 150)


@streamed_or_not
async def test_a_model_that_never_answers_gives_an_error(ask, stream):
    whole = await ask(*[reply(None, call_of(RECALL))] * 2, stream=stream)
    assert (ask.response.status, whole["error"]["code"]) == (502, "upstream_no_answer")
    assert ask.entry.cost == 2 * CALL_COST


@streamed_or_not
@pytest.mark.parametrize(
    "first",
    [
        reply("[Left out: turn 33]"),
        reply(f'<tool_call>{{"name": "{RECALL}"}}</tool_call>'),
        reply(None, call_of(f"functions.{RECALL}")),
    ],
)
async def test_a_copied_marker_or_a_garbled_call_counts_as_a_call(ask, stream, first):
    whole = await ask(first, reply("[1] Biscuit."), stream=stream)
    assert message_of(whole)["content"] == "[1] Biscuit."


@streamed_or_not
async def test_a_failed_second_call_gives_its_status_and_the_first_is_paid(ask, stream):
    await ask(reply(None, call_of(RECALL)), failing(429), stream=stream)
    assert (ask.response.status, ask.entry.cost, ask.entry.baseline) == (429, CALL_COST, 0)


async def test_a_failure_after_text_has_been_streamed_is_an_error_event(ask):
    whole = await ask(reply("Well. ", call_of(RECALL)), failing(429), stream=True)
    assert whole["error"]["code"] == ask.entry.outcome == "upstream_error"


async def test_a_stream_that_breaks_inside_the_call_does_not_show_it(ask):
    whole = await ask(reply("Well. ", call_of(RECALL), breaks_off=True), stream=True)
    assert whole["error"]["code"] == "upstream_broke_off"


@pytest.mark.parametrize(("text", "signatures"), [(None, ["second"]), ("Well. ", [])])
async def test_only_thinking_that_fits_the_next_prompt_reaches_the_client(ask, text, signatures):
    answers = reply(text, call_of(RECALL), signed="first"), reply("Biscuit.", signed="second")
    details = message_of(await ask(*answers, stream=True)).get("reasoning_details", [])
    assert [each["signature"] for each in details] == signatures


async def test_a_fallback_still_continues_the_text(ask):
    answers = reply("Well. ", call_of(RECALL, turns=[5])), failing(400), reply("Biscuit.")
    await ask(*answers, stream=True)
    assert ask.sent[2]["messages"][:-1] == [*REQUEST, assistant("Well. ")]


async def test_a_buffered_stream_is_joined_too(ask):
    settings = {"policies": {"grounding": {"buffer_streams": True}}}
    answers = reply("Well. ", call_of(RECALL)), reply("Biscuit.")
    whole = await ask(*answers, stream=True, settings=settings)
    assert message_of(whole)["content"] == "Well. Biscuit."
    assert ask.response.headers["x-tokenweir-cost-usd"] == "0.005"


async def test_both_calls_count_against_a_budget(ask):
    settings = {"apps": {"default": {"budget": {"daily_usd": 1}}}}
    await ask(reply(None, call_of(RECALL)), reply("Biscuit."), settings=settings)
    counters = ask.proxy.services.store._counters
    assert {value for key, (value, _) in counters.items() if key.startswith(b"held")} == {0}
    [spent] = (value for key, (value, _) in counters.items() if key.startswith(b"spent"))
    assert spent >= (len(requests_of(MESSAGES)) + 2) * CALL_COST


@pytest.mark.parametrize("status", [400, 403, 404, 500])
async def test_a_vendor_that_refuses_the_tool_gets_the_whole_history_from_then_on(
    ask, vendor, status
):
    async def refuse(request, body):
        return web.json_response({"error": {"message": "tools are not supported"}}, status=status)

    whole = await ask(refuse, reply("Biscuit."))
    assert (message_of(whole)["content"], ask.sent[1]["messages"]) == ("Biscuit.", REQUEST)
    vendor.answer, vendor.received = respond, []
    for request in requests_of(chat_with(turns=20, words=101)):
        await ask.proxy.chat(request)
        await ask.proxy.settle()
    assert [each.body["messages"] for each in vendor.received] == requests_of(
        chat_with(turns=20, words=101)
    )


@pytest.mark.parametrize("continues_by_id", [False, True])
async def test_responses_echo_no_tool_and_a_stored_history_stays_whole(
    start_proxy, vendor, continues_by_id
):
    async def answer(request, _):
        return web.json_response(response_of("Fine.", tools=vendor.last.body.get("tools", [])))

    proxy, vendor.answer = await start_proxy({"cheap_model": "cheap"}), answer
    create = proxy.sdk().responses.create
    if continues_by_id:
        await create(model="strong", input="Hm?", previous_response_id="resp_1")
    for request in requests_of(MESSAGES):
        assert (await create(model="strong", input=request)).tools == []
        await proxy.settle()
    last = [each.body for each in vendor.received if each.body["model"] == "strong"][-1]
    assert (DOG in text_of(last["input"]), offers_recall(last)) == (
        continues_by_id,
        not continues_by_id,
    )
