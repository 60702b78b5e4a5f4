import gzip
import io
import json

import pytest
from yarl import URL

from tests.support.messages import calling, orders, result, user
from tokenweir.server.app import PROXY

CHAT = "/v1/chat/completions"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not a JSON object"),
        (b"{", "not a JSON object"),
        (b"[]", "not a JSON object"),
        (b'{"model": "m", "messages": [], "n": NaN}', "not a JSON object"),
        (b'{"messages": [{"role": "user"}]}', "`model`"),
        (b'{"model": 3, "messages": [{"role": "user"}]}', "`model`"),
        (b'{"model": "m"}', "`messages`"),
        (b'{"model": "m", "messages": "hi"}', "`messages`"),
        (b'{"model": "m", "messages": []}', "`messages`"),
        (b'{"model": "m", "messages": [{"role": "user"}, 3]}', "`messages[1]`"),
        (b'{"model": "m", "messages": [{"content": "hi"}]}', "`role`"),
        (b'{"model": "m", "messages": [{"role": "user", "content": "\xff"}]}', "UTF-8"),
        (b'{"model": "m", "messages": [{"role": "assistant", "tool_calls": 1}]}', "`tool_calls`"),
        pytest.param(b'{"a":' + b"[" * 99_999 + b"]" * 99_999 + b"}", "nested", id="deep"),
    ],
)
async def test_a_malformed_body_is_refused_with_its_cause(proxy, vendor, body, cause):
    response = await proxy.client.post(CHAT, data=body)
    error = (await response.json())["error"]
    assert (response.status, list(error)) == (400, ["message", "type", "param", "code"])
    assert cause in error["message"]
    assert not vendor.received
    assert proxy.entries[0].request_id == response.headers["x-tokenweir-request-id"]


async def test_a_body_that_is_not_what_its_encoding_says(proxy):
    response = await proxy.client.post(CHAT, data=b"plain", headers={"Content-Encoding": "gzip"})
    assert "Content-Encoding" in (await response.json())["error"]["message"]


@pytest.mark.parametrize("is_packed", [False, True])
async def test_a_body_past_the_limit_is_refused(start_proxy, vendor, is_packed):
    proxy, body = await start_proxy(max_body_mb=0.5), b" " * 2**20
    headers = {"Content-Encoding": "gzip"} if is_packed else {}
    data = gzip.compress(body) if is_packed else body
    response = await proxy.client.post(CHAT, data=data, headers=headers)
    assert (response.status, vendor.received) == (413, [])
    assert "0.5 MB" in (await response.json())["error"]["message"]


@pytest.mark.parametrize(
    ("path", "status"),
    [("/chat/completions", 404), ("/apps/nobody/v1/models", 404), ("/v1/%2e%2e/admin", 400)],
)
async def test_paths_outside_the_api(proxy, vendor, path, status):
    response = await proxy.client.session.get(
        URL(f"{proxy.client.make_url('')}{path}", encoded=True)
    )
    assert (response.status, vendor.received) == (status, [])
    assert "message" in (await response.json())["error"]


async def test_apps_and_scenes_choose_the_policies(start_proxy):
    apps = {"客服": {"policies": {"clean": "off"}, "scenes": {"orders": {"clean": "enforce"}}}}
    proxy = await start_proxy(apps=apps)
    messages = [user("My orders?"), calling("list_orders"), result(orders())]

    async def acted(path, scene):
        response = await proxy.chat(messages, path=path, headers={"x-tokenweir-scene": scene})
        return response.headers["x-tokenweir-policies"]

    assert await acted("/v1", "") == "clean"
    assert await acted("/apps/客服/v1", "unknown") == ""
    assert await acted("/apps/客服/v1", "orders") == "clean"
    assert (proxy.entries[-1].app, proxy.entries[-1].scene) == ("客服", "orders")


@pytest.mark.parametrize(("value", "status"), [("0", 413), ('""', 413), (None, 200)])
async def test_a_million_values_are_refused_but_not_as_many_commas_in_a_text(proxy, value, status):
    extra = f"[{','.join([value] * 10**6)}]" if value else json.dumps('\\",' * 10**6)
    body = f'{{"model": "m", "messages": [{{"role": "user", "content": "x"}}], "extra": {extra}}}'
    for path in ("/v1/chat/completions", "/v1/embeddings"):
        assert (await proxy.client.post(path, data=io.BytesIO(body.encode()))).status == status


@pytest.mark.parametrize("stream", [False, True])
async def test_a_draining_proxy_says_that_it_will_close_the_connection(proxy, stream):
    proxy.client.app[PROXY].is_draining = True
    assert (await proxy.chat(stream=stream)).headers["Connection"] == "close"


async def test_the_session_is_ours_or_else_the_clients(proxy, vendor):
    names = ["x-tokenweir-session", "x-claude-code-session-id", "session-id", "x-session-id"]
    for first in range(len(names) + 1):
        await proxy.chat(headers={name: f"from {name}" for name in names[first:]}, seed=first)
    await proxy.booked(5)
    assert [entry.session for entry in proxy.entries] == [*(f"from {n}" for n in names), None]
    assert vendor.received[0].headers["session-id"] == "from session-id"
