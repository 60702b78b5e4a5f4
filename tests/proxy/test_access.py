import hashlib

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


async def test_metrics_off_loopback_need_the_admin_token(start_proxy):
    closed = await start_proxy(listens_on_loopback=False)
    assert (await closed.client.get("/metrics")).status == 403
    guarded = await start_proxy(admin_token="open-sesame")
    assert (await guarded.client.get("/metrics")).status == 401
    headers = {"Authorization": "Bearer open-sesame"}
    assert (await guarded.client.get("/metrics", headers=headers)).status == 200
