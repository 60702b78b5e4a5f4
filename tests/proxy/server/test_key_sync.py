from tests.support.people import Operator, reload, until_key_is
from tests.support.processes import until

APPS = {"coding": {"issued_keys": True}}


async def test_every_replica_sees_a_new_key_and_its_end(
    start_proxy, tmp_path, ledger_settings, vendor
):
    operator, held = Operator(tmp_path, **ledger_settings), {"api_key": "sk-vendor"}
    proxies = [await start_proxy(held, apps=APPS, **ledger_settings) for _ in range(2)]
    key = operator.issue("u1")
    for proxy in proxies:
        await until_key_is(proxy, key, valid=True)
        assert (await proxy.chat(key=key)).status == 200
    assert vendor.last.headers.getall("Authorization") == ["Bearer sk-vendor"]
    operator.keys("revoke", key)
    for proxy in proxies:
        await until_key_is(proxy, key, valid=False)
        assert (await proxy.chat(key=key)).status == 401


async def test_a_reload_that_accepts_keys_knows_them_at_once(start_proxy, operator):
    key, proxy = operator.issue("u1"), await start_proxy()
    await reload(proxy, apps=APPS)
    assert (await proxy.chat(key=key)).status == 200


async def test_known_keys_work_while_the_database_is_down(start_proxy, tmp_path, postgres):
    ledger = {"ledger_url": postgres.new_database()}
    key = Operator(tmp_path, **ledger).issue("u1")
    proxy = await start_proxy(apps=APPS, **ledger)
    postgres.stop()
    await until(lambda: "issued keys" in proxy.services.health.problems)
    assert (await proxy.chat(key=key)).status == 200
    await proxy.client.close()
    restarted = await start_proxy(apps=APPS, **ledger)
    assert (await restarted.chat(key=key)).status == 200
    new = await start_proxy(apps=APPS, data_dir=tmp_path / "new", **ledger)
    assert (await new.chat(key=key)).status == 503
    postgres.start()
    await until_key_is(new, key, valid=True)
