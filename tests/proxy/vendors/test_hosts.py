"""An upstream that gives only a vendor's real URL is called in that vendor's way."""

import pytest

from tests.support.messages import chat, requests_of
from tests.support.model import message_of
from tests.support.vendor import DONE, USAGE, completion, event

CAP = {"output_cap": {"max_tokens": 300}}
KEY_HEADERS = {
    "Authorization": "Bearer sk-caller",
    "api-key": "sk-caller",
    "x-api-key": "sk-caller",
}


@pytest.fixture
def start_at(hosts, start_proxy):
    async def start(base_url, **settings):
        return await start_proxy(upstreams={"vendor": {"base_url": base_url}}, **settings)

    return start


def keys_in(call):
    return {name: call.headers[name] for name in KEY_HEADERS if name in call.headers}


@pytest.mark.parametrize(
    ("base_url", "path", "key_header", "cap_field"),
    [
        ("https://api.openai.com/v1", "", "Authorization", "max_completion_tokens"),
        ("https://eu.api.openai.com/v1", "", "Authorization", "max_completion_tokens"),
        ("https://shop.openai.azure.com", "/openai/v1", "api-key", "max_completion_tokens"),
        ("https://api.deepseek.com", "", "Authorization", "max_tokens"),
        ("https://api.openai.com.example/v1", "", "Authorization", "max_tokens"),
    ],
)
async def test_the_host_decides_the_path_the_key_header_and_the_cap_field(
    hosts, start_at, base_url, path, key_header, cap_field
):
    calls = hosts.answer(url := f"{base_url}{path}/chat/completions", payload=completion())
    response = await (await start_at(base_url, policies=CAP)).chat()
    assert (await response.json(), hosts.called) == (completion(), {url})
    [call] = calls
    assert keys_in(call) == {key_header: KEY_HEADERS[key_header]}
    assert {name: cap for name, cap in call.body.items() if "tokens" in name} == {cap_field: 300}


async def test_anthropic_gets_its_own_api_and_cache_markers(hosts, start_at):
    message = message_of({"type": "text", "text": "Hello."})
    calls = hosts.answer("https://api.anthropic.com/v1/messages", payload=message)
    proxy = await start_at("https://api.anthropic.com")
    for request in requests_of(chat(2, words=1200)):
        reply = await (await proxy.chat(request)).json()
        assert reply["choices"][0]["message"]["content"] == "Hello."
    assert keys_in(calls[0]) == {"x-api-key": "sk-caller"}
    assert calls[0].headers["anthropic-version"] == "2023-06-01"
    assert [b"cache_control" in call.raw for call in calls] == [False, True]


@pytest.mark.parametrize(
    ("base_url", "is_asked"),
    [("https://api.openai.com/v1", True), ("https://api.mistral.ai/v1", False)],
)
async def test_a_stream_s_usage_is_asked_for_only_where_that_is_allowed(
    hosts, start_at, base_url, is_asked
):
    events = event("Hello.") + event(finish="stop", usage=USAGE) + DONE
    url = f"{base_url}/chat/completions"
    calls = hosts.answer(url, body=events, content_type="text/event-stream")
    proxy = await start_at(base_url)
    assert "Hello." in await (await proxy.chat(stream=True)).text()
    assert ["stream_options" in call.body for call in calls] == [is_asked]
    assert (await proxy.booked()).cost == 2_500_000


async def test_deepseek_s_cache_hits_are_priced_from_the_bundled_table(hosts, start_at):
    usage = USAGE | {"prompt_cache_hit_tokens": 900}
    hosts.answer("https://api.deepseek.com/chat/completions", payload=completion(usage=usage))
    proxy = await start_at("https://api.deepseek.com", prices={})
    await proxy.chat(model="deepseek-chat")
    entry = await proxy.booked()
    assert (entry.usage.cached, entry.is_estimated, entry.cost > 0) == (900, False, True)
