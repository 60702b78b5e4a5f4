import hashlib

import pytest

from tests.support.messages import user
from tests.support.vendor import Vendor, failing

APPS = {
    "shop": {"keys": ["shop-key"]},
    "desk": {"keys": ["sha256:" + hashlib.sha256(b"desk-key").hexdigest()]},
}


async def test_a_vendor_key_is_spent_only_for_an_app_key(start_proxy, vendor):
    proxy = await start_proxy({"api_key": "sk-vendor"}, apps=APPS)
    assert (await proxy.chat(key="guess")).status == 401
    assert (await proxy.chat(key="shop-key", path="/apps/desk/v1")).status == 403
    assert not vendor.received
    assert (await proxy.chat(key="desk-key")).status == 200
    assert vendor.last.headers.getall("Authorization") == ["Bearer sk-vendor"]
    assert proxy.entries[-1].app == "desk"


async def test_an_app_key_is_never_forwarded(start_proxy, vendor):
    proxy = await start_proxy(apps=APPS)
    await proxy.chat(key="shop-key", headers={"api-key": "shop-key"})
    assert "shop-key" not in str(vendor.last.headers)
    assert (await proxy.chat(path="/apps/shop/v1")).status == 401


async def test_a_shared_key_does_not_reach_stored_things(start_proxy, vendor):
    proxy = await start_proxy({"api_key": "sk-vendor"}, apps=APPS)
    headers = {"Authorization": "Bearer shop-key"}
    assert (await proxy.client.get("/v1/files", headers=headers)).status == 403
    assert (await proxy.client.delete("/v1/models/ft:mine", headers=headers)).status == 403
    assert (await proxy.client.get("/v1/models", headers=headers)).status == 200


@pytest.mark.parametrize(
    "reference",
    [
        b'"input": [{"type": "file", "file": {"file_id": "file-1"}}]',
        b'"input": [{"file\\u005fid" : "file-1"}]',
        b'"input": [{"id": "msg_1"}]',
        b'"container": {"id": "c"}',
        b'"previous_response_id": "resp_1"',
        b'"conversation": {"id": "conv_1"}',
    ],
)
async def test_a_shared_key_refers_to_stored_things_only_where_allowed(start_proxy, reference):
    trusted = {"keys": ["trusted-key"], "paths": ["files*", "responses*", "con*"]}
    proxy = await start_proxy({"api_key": "sk-vendor"}, apps=APPS | {"trusted": trusted})
    body = b'{"model": "strong", "messages": [{"role": "user", "content": "x"}], %b}' % reference

    async def status(method, path, key):
        headers = {"Authorization": f"Bearer {key}"}
        return (await proxy.client.request(method, path, data=body, headers=headers)).status

    assert await status("POST", "/v1/chat/completions", "shop-key") == 403
    assert await status("POST", "/v1/chat/completions", "trusted-key") == 200
    assert await status("POST", "/v1/files", "trusted-key") == 200
    assert await status("GET", "/v1/chat/completions", "trusted-key") == 403
    assert await status("GET", "/v1/organization/admin_api_keys", "trusted-key") == 403
    quoting = await proxy.chat([user(reference.decode())], key="shop-key")
    assert quoting.status == 200


async def test_an_apps_own_words_are_no_references(start_proxy):
    proxy = await start_proxy({"api_key": "sk-vendor"}, apps=APPS)
    call = {"role": "assistant", "content": [{"type": "tool_use", "input": {"container": "web"}}]}
    metadata = {"conversation": "42", "file_id": "7"}
    assert (await proxy.chat([user("x"), call], key="shop-key", metadata=metadata)).status == 200


async def test_an_app_keeps_to_its_models(start_proxy):
    proxy = await start_proxy(apps={"default": {"models": ["che*"]}})
    calls = [
        proxy.chat(model="cheap"),
        proxy.chat(model="strong"),
        proxy.chat(model="cheap", models=["strong"]),
        proxy.client.post("/v1/embeddings", json={"model": "strong"}),
        proxy.client.post("/v1/images/generations", json={}),
    ]
    assert [(await each).status for each in calls] == [200, 403, 403, 403, 403]


@pytest.mark.parametrize(
    ("trusted", "forwarded", "status"),
    [
        ([], "10.1.1.1", 403),
        (["127.0.0.1"], "10.1.1.1", 200),
        (["127.0.0.1"], "10.1.1.1, 192.0.2.1", 403),
        (["127.0.0.1"], "nonsense", 403),
    ],
)
async def test_an_app_keeps_to_its_addresses(start_proxy, trusted, forwarded, status):
    apps = {"default": {"addresses": ["10.0.0.0/8"]}}
    proxy = await start_proxy(apps=apps, trusted_proxies=trusted)
    assert (await proxy.chat(headers={"X-Forwarded-For": forwarded})).status == status


@pytest.fixture
async def mixed(start_proxy, vendor, aiohttp_server):
    """A proxy that holds the key of one vendor, and forwards the caller's to another."""
    held = await Vendor().start(aiohttp_server)
    own = {"base_url": vendor.url, "models": ["strong"], "retries": 0}
    upstreams = {
        "own": own | {"failover": {"upstream": "held"}},
        "held": {"base_url": held.url, "api_key": "sk-vendor", "cheap_model": "cheap"},
    }
    return await start_proxy(upstreams=upstreams, apps=APPS), held


async def test_a_callers_own_key_reaches_only_the_upstream_that_takes_it(mixed, vendor):
    (proxy, held), own = mixed, {"Authorization": "Bearer sk-own"}
    assert (await proxy.chat(key="sk-own")).status == 200
    assert vendor.last.headers["Authorization"] == "Bearer sk-own"
    refused = [
        proxy.chat(model="cheap"),
        proxy.client.post("/v1/chat/completions", json={"model": "strong"}),
        proxy.client.post("/v1/embeddings", json={"model": "cheap"}, headers=own),
        proxy.client.post("/v1/batches", json={"input_file_id": "f"}, headers=own),
        proxy.client.get("/v1/files/f/content", headers=own),
        proxy.client.get("/v1/models/cheap", headers=own),
    ]
    assert [(await each).status for each in refused] == [401] * 6
    listed = await (await proxy.client.get("/v1/models", headers=own)).json()
    assert ([model["id"] for model in listed["data"]], held.received) == (["strong"], [])


async def test_only_an_app_key_fails_over_to_a_held_key(mixed, vendor):
    (proxy, held), vendor.answer = mixed, failing(503)
    assert ((await proxy.chat(key="sk-own")).status, held.received) == (503, [])
    assert (await proxy.chat(key="shop-key")).status == 200
    assert held.last.headers["Authorization"] == "Bearer sk-vendor"
