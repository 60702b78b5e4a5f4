import asyncio
import functools
import gzip
import json
import sys
from importlib import import_module

import aiohttp
import brotli
import pytest
from aiohttp import web
from openai.types.chat import ChatCompletion

from tests.support.messages import assistant, calling, chat, orders, requests_of, result, tool, user
from tests.support.vendor import DONE, USAGE, completion, event, open_stream, opening, respond
from tokenweir.access.keys import new_key
from tokenweir.apis.chat.streams import ChatStream, from_events

CHAT = "/v1/chat/completions"
JSON = {"Content-Type": "application/json"}
# `clean` acts on this.
WITH_RESULT = [user("My orders?"), calling("list_orders"), result(orders())]
zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


def raw_body(messages, extra=""):
    return f'{{ "model": "strong", {extra}"messages": {json.dumps(messages)} }}'.encode()


async def test_bytes_pass_both_ways_when_no_policy_acts(proxy, vendor):
    reply = json.dumps(completion(), indent=3).encode()

    async def answer(request, body):
        return web.Response(body=reply, headers={**JSON, "x-request-id": "req_9"})

    vendor.answer = answer
    body = raw_body([user("你好")], '"temperature": 1.10, ')
    headers = {**JSON, "Authorization": "Bearer sk-1", "x-tokenweir-session": "s", "X-Own": "1"}
    response = await proxy.client.post(CHAT, data=body, headers=headers)

    assert (vendor.last.raw, await response.read()) == (body, reply)
    assert vendor.last.headers["Authorization"] == "Bearer sk-1"
    assert vendor.last.headers["X-Own"] == "1"
    assert "x-tokenweir-session" not in vendor.last.headers
    assert response.headers["x-request-id"] == "req_9"
    assert response.headers["x-tokenweir-request-id"] == proxy.entries[0].request_id
    assert response.headers["x-tokenweir-policies"] == ""
    assert response.headers["x-tokenweir-cost-usd"] == "0.0025"
    assert response.headers["x-tokenweir-saved-usd"] == "0"


async def test_unknown_fields_survive_a_rewrite_at_every_depth(proxy, vendor):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}, "x": 1}
    call = calling("list_orders", reasoning_content="hmm", encrypted_content="abc")
    call["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "sig"}}
    part = {"type": "text", "text": json.dumps(orders(), indent=2), "part_field": [1]}
    messages = [user([picture]), call, {**result(""), "content": [part], "message_field": None}]
    schema = {"type": "json_schema", "json_schema": {"schema": {"properties": {"z": {}, "a": {}}}}}
    response = await proxy.chat(messages, enable_thinking=False, response_format=schema)

    sent = vendor.last.body
    assert response.headers["x-tokenweir-policies"] == "clean"
    assert list(sent) == ["model", "messages", "enable_thinking", "response_format"]
    assert sent["enable_thinking"] is False
    assert list(sent["response_format"]["json_schema"]["schema"]["properties"]) == ["z", "a"]
    assert sent["messages"][:2] == messages[:2]
    assert sent["messages"][2]["message_field"] is None
    assert sent["messages"][2]["content"][0]["part_field"] == [1]


async def test_reasoning_comes_back(proxy, vendor):
    reply = completion(reasoning_content="hmm", reasoning_details=[{"encrypted_content": "abc"}])

    async def answer(request, body):
        return web.json_response(reply)

    vendor.answer = answer
    assert await (await proxy.chat(WITH_RESULT)).json() == reply


@pytest.mark.parametrize("rest", [[], WITH_RESULT[1:]], ids=["untouched", "rewritten"])
async def test_lone_surrogates_and_huge_integers_are_relayed_exactly(proxy, vendor, rest):
    messages = [{**user("half \ud800 whole 😀 text \\ud800"), "id": 2**80}, *rest]
    response = await proxy.chat(messages, seed=2**64)
    assert response.status == 200
    assert response.headers["x-tokenweir-policies"] == ("clean" if rest else "")
    assert (vendor.last.body["messages"][0], vendor.last.body["seed"]) == (messages[0], 2**64)


@pytest.mark.parametrize("text", ["<|endoftext|>", " " * 1_100_000], ids=["special", "spaces"])
async def test_awkward_text_is_plain_text(proxy, vendor, text):
    assert (await proxy.chat([user(text)])).status == 200
    assert vendor.last.body["messages"] == [user(text)]


@pytest.mark.parametrize(("name", "pack"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
async def test_a_compressed_request_is_decoded(proxy, vendor, name, pack):
    body = raw_body([user("hi")])
    await proxy.client.post(CHAT, data=pack(body), headers={**JSON, "Content-Encoding": name})
    assert vendor.last.raw == body
    assert "Content-Encoding" not in vendor.last.headers


async def test_a_brotli_reply_is_decoded(proxy, vendor):
    async def answer(request, body):
        packed = brotli.compress(json.dumps(completion()).encode())
        return web.Response(body=packed, headers={**JSON, "Content-Encoding": "br"})

    vendor.answer = answer
    response = await proxy.chat()
    assert "Content-Encoding" not in response.headers
    assert await response.json() == completion()


async def test_a_reply_past_the_limit_is_refused(start_proxy, vendor):
    async def answer(request, body):
        return web.Response(body=gzip.compress(b" " * 2**22), headers={"Content-Encoding": "gzip"})

    vendor.answer = answer
    response = await (await start_proxy(max_body_mb=1)).chat()
    assert (await response.json())["error"]["code"] == "upstream_reply_too_large"


async def test_a_rate_limit_is_relayed_unchanged(proxy, vendor):
    async def answer(request, body):
        return web.Response(status=429, body=b'{"error": 1}', headers={"Retry-After": "7"})

    vendor.answer = answer
    response = await proxy.chat(WITH_RESULT)
    assert (response.status, response.headers["Retry-After"]) == (429, "7")
    assert await response.read() == b'{"error": 1}'
    assert (len(vendor.received), proxy.entries[0].cost) == (1, 0)


async def test_hundreds_of_slow_calls_are_all_in_flight_at_once(proxy, vendor):
    everyone = asyncio.Barrier(300)

    async def answer(request, body):
        await everyone.wait()
        return await respond(request, body)

    vendor.answer = answer
    async with asyncio.timeout(60):
        responses = await asyncio.gather(*(proxy.chat() for _ in range(300)))
    assert {response.status for response in responses} == {200}


async def test_a_refused_rewrite_is_resent_untouched_and_paused(proxy, vendor):
    async def answer(request, body):
        if body["messages"] != WITH_RESULT:
            return web.json_response({"error": {"message": "no"}}, status=422)
        return await respond(request, body)

    vendor.answer = answer
    first, second = await proxy.chat(WITH_RESULT), await proxy.chat(WITH_RESULT)
    assert (first.status, second.status, len(vendor.received)) == (200, 200, 3)
    assert first.headers["x-tokenweir-policies"] == ""
    assert [entry.attempts for entry in proxy.entries] == [2, 1]


async def test_the_clients_own_mistake_pauses_nothing(proxy, vendor):
    async def answer(request, body):
        return web.json_response({"error": {"message": "bad"}}, status=400)

    vendor.answer = answer
    assert (await proxy.chat(WITH_RESULT)).status == 400
    vendor.answer = respond
    assert (await proxy.chat(WITH_RESULT)).headers["x-tokenweir-policies"] == "clean"


async def test_skip_header(proxy, vendor):
    await proxy.chat(WITH_RESULT, headers={"x-tokenweir-skip": "clean, history"})
    assert vendor.last.body["messages"] == WITH_RESULT
    response = await proxy.chat(headers={"x-tokenweir-skip": "histroy"})
    assert "histroy" in (await response.json())["error"]["message"]


async def test_shadow_changes_nothing_buys_nothing_and_reports(start_proxy, vendor):
    proxy = await start_proxy({"cheap_model": "cheap"}, mode="shadow")
    requests = requests_of(chat(30))
    for request in requests:
        await proxy.chat(request)
        await proxy.settle()
    assert [each.body["messages"] for each in vendor.received] == requests
    assert not any(entry.saved for entry in proxy.entries)
    assert proxy.entries[-1].shadow_saved["history"] > 0
    assert min(entry.shadow_saved.get("history", 0) for entry in proxy.entries) < 0  # the summary


async def test_an_unpriced_model_is_not_booked_as_free(proxy):
    response = await proxy.chat(model="nobody-knows-this")
    assert "x-tokenweir-cost-usd" not in response.headers
    assert proxy.entries[0].cost is None


async def test_an_unreachable_upstream_is_named_but_not_located(start_proxy, unused_tcp_port):
    proxy = await start_proxy({"base_url": f"http://127.0.0.1:{unused_tcp_port}/v1"})
    response = await proxy.chat()
    assert response.status == 502
    assert "`vendor`" in await response.text()
    assert str(unused_tcp_port) not in await response.text()


class TestStreams:
    async def test_each_event_is_flushed_as_it_arrives(self, proxy, vendor):
        seen = asyncio.Event()

        async def answer(request, body):
            stream = await open_stream(request)
            await stream.write(event("first"))
            await seen.wait()
            await stream.write(DONE)
            return stream

        vendor.answer = answer
        async with asyncio.timeout(10):
            response = await proxy.chat(stream=True)
            assert await response.content.readuntil(b"\n\n") == event("first")
            seen.set()
            assert await response.read() == DONE

    async def test_usage_is_asked_for_and_hidden(self, proxy, vendor):
        response = await proxy.chat(stream=True, stream_options={"include_obfuscation": False})
        assert (
            await response.read()
            == opening() + event("Hel") + event("lo.") + event(finish="stop") + DONE
        )
        assert vendor.last.body["stream_options"] == {
            "include_obfuscation": False,
            "include_usage": True,
        }
        entry = await proxy.booked()
        assert (entry.usage.input, entry.usage.output, entry.is_estimated) == (1000, 50, False)

    async def test_usage_that_the_client_asked_for_arrives(self, proxy):
        response = await proxy.chat(stream=True, stream_options={"include_usage": True})
        assert event(choices=[], usage=USAGE) in await response.read()

    async def test_a_vendor_that_refuses_stream_options_keeps_its_savings(self, proxy, vendor):
        async def answer(request, body):
            if "stream_options" in body:
                return web.json_response({"detail": "stream_options: extra field"}, status=422)
            return await respond(request, body)

        vendor.answer = answer
        assert (await (await proxy.chat(WITH_RESULT, stream=True)).read()).endswith(DONE)
        again = await proxy.chat(WITH_RESULT, stream=True)
        assert (again.headers["x-tokenweir-policies"], len(vendor.received)) == ("clean", 3)
        assert (await proxy.booked(2)).is_estimated

    @pytest.mark.parametrize("is_abrupt", [True, False])
    async def test_a_broken_stream_ends_in_an_error(self, proxy, vendor, is_abrupt):
        async def answer(request, body):
            stream = await open_stream(request)
            await stream.write(event("Hel") + event("lo")[:40])
            if is_abrupt:
                await asyncio.sleep(0.05)
                request.transport.abort()
            return stream

        vendor.answer = answer
        assert b"[DONE]" not in await (await proxy.chat(stream=True)).read()
        async with proxy.sdk() as sdk:
            stream = await sdk.chat.completions.create(model="m", messages=[user("a")], stream=True)
            with pytest.raises(Exception, match="broke off"):
                [chunk async for chunk in stream]

    @pytest.mark.parametrize("stream", [True, False])
    async def test_a_client_that_leaves_ends_the_call_and_is_booked(self, proxy, vendor, stream):
        started, ended = asyncio.Event(), asyncio.Event()

        async def answer(request, body):
            try:
                if stream:
                    await (await open_stream(request)).write(event("Hel"))
                started.set()
                await asyncio.Event().wait()
            finally:
                ended.set()

        async def leave():
            async with await proxy.chat(stream=stream) as response:
                await response.read()

        vendor.answer = answer
        async with asyncio.timeout(10):
            client = asyncio.create_task(leave())
            await started.wait()
            client.cancel()
            await ended.wait()
        entry = await proxy.booked()
        assert (entry.outcome, entry.is_estimated) == ("client_left", True)
        assert entry.cost > 0

    async def test_the_official_client_holds_a_conversation(self, proxy):
        messages = [user("one"), assistant("two"), user("three")]
        async with proxy.sdk() as sdk:
            stream = await sdk.chat.completions.create(
                model="strong", messages=messages, stream=True
            )
            assert "".join([c.choices[0].delta.content or "" async for c in stream]) == "Hello."


class TestLocalAnswers:
    @pytest.fixture
    async def sdk(self, start_proxy):
        self.proxy = await start_proxy(apps={"desk": {"preset": "support"}}, default_app="desk")
        async with self.proxy.sdk() as sdk:
            yield sdk

    async def test_plain(self, sdk, vendor):
        reply = await sdk.chat.completions.create(model="strong", messages=[user("你好")])
        ChatCompletion.model_validate(reply.to_dict(), strict=True)
        assert (reply.model, reply.usage.total_tokens, vendor.received) == ("strong", 0, [])
        assert reply.choices[0].message.content.startswith("您好")
        [entry] = self.proxy.entries
        assert (entry.cost, entry.outcome, entry.saved) == (0, "local", {"intents": entry.baseline})
        assert entry.baseline > 0

    @pytest.mark.parametrize("with_usage", [True, False])
    async def test_streamed(self, sdk, with_usage):
        options = {"include_usage": with_usage}
        async with sdk.chat.completions.stream(
            model="strong", messages=[user("hi")], stream_options=options
        ) as stream:
            reply = await stream.get_final_completion()
        assert reply.choices[0].message.content == "Hello! How can I help you?"
        assert (reply.choices[0].finish_reason, bool(reply.usage)) == ("stop", with_usage)


class TestJson:
    ASKED = {"response_format": {"type": "json_object"}, "temperature": 0}  # noqa: RUF012

    @pytest.mark.parametrize("stream", [False, True])
    async def test_four_tries_after_a_failure_cost_one_call(self, proxy, vendor, stream):
        vendor.answer = functools.partial(respond, content="I cannot.")
        first = await proxy.chat(stream=stream, **self.ASKED)
        assert b"I c" in await first.read()
        others = [await proxy.chat(stream=stream, **self.ASKED) for _ in range(3)]
        assert {(r.status, r.headers["x-should-retry"]) for r in others} == {(422, "false")}
        assert (len(vendor.received), proxy.entries[0].flags) == (1, ("json_invalid",))

    @pytest.mark.parametrize("stream", [False, True])
    async def test_a_reply_is_repaired(self, start_proxy, vendor, stream):
        vendor.answer = functools.partial(respond, content="```json\n{'城市': 1,}\n```")
        proxy = await start_proxy(policies={"json_guard": {"buffer_streams": True}})
        response = await proxy.chat(stream=stream, **self.ASKED)
        body = await response.read()
        reply = json.loads(from_events(body) if stream else body)
        assert reply["choices"][0]["message"]["content"] == '{"城市":1}'
        assert response.headers["x-tokenweir-flags"] == "json_repaired"
        assert proxy.entries[0].usage.input == 1000

    async def test_streamed_tool_calls_are_repaired_and_named(self, start_proxy, vendor):
        def piece(**call):
            return event(choices=[{"index": 0, "delta": {"tool_calls": [{"index": 0, **call}]}}])

        async def answer(request, body):
            stream = await open_stream(request)
            await stream.write(piece(id="c", type="function", function={"name": "f"}, extra="sig"))
            for part in ("{'n'", ": 2}"):
                await stream.write(piece(function={"arguments": part}))
            await stream.write(event(finish="tool_calls") + DONE)
            return stream

        vendor.answer = answer
        proxy = await start_proxy(policies={"json_guard": {"buffer_streams": True}})
        events = await (await proxy.chat(stream=True, tools=[tool("f")])).read()
        [call] = json.loads(from_events(events))["choices"][0]["message"]["tool_calls"]
        assert (call["function"], call["extra"]) == ({"name": "f", "arguments": '{"n":2}'}, "sig")
        assert proxy.entries[0].tools == ("f",)


async def test_a_crash_after_a_stream_began_breaks_the_connection(proxy, monkeypatch):
    monkeypatch.setattr(ChatStream, "feed", None)
    with pytest.raises(aiohttp.ClientPayloadError):
        await (await proxy.chat(stream=True)).read()
    assert (await proxy.booked()).outcome == "internal_error"


async def test_shadow_reports_canned_answers_and_routing(start_proxy, vendor):
    apps = {"default": {"preset": "support"}}
    proxy = await start_proxy({"cheap_model": "cheap"}, mode="shadow", apps=apps)
    for text in ("hello", "tell me a joke"):
        await proxy.chat([user(text)])
        assert vendor.last.body == {"model": "strong", "messages": [user(text)]}
    assert proxy.entries[0].shadow_saved == {"intents": proxy.entries[0].cost}
    assert proxy.entries[1].shadow_saved["routing"] > 0


@pytest.mark.parametrize(
    ("given", "booked"), [(" ", None), (new_key(), "(a key)")], ids=["blank", "key"]
)
async def test_a_users_name_is_never_blank_or_a_key(proxy, given, booked):
    await proxy.chat(user=given)
    assert (await proxy.booked()).end_user == booked
