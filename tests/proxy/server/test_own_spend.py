async def test_a_key_holder_reads_only_their_own_spend(start_proxy, operator):
    mine, other = operator.issue("u1"), operator.issue("u2")
    app = {"issued_keys": True, "keys": ["app-key"], "per_user": {"budget": {"daily_usd": 1}}}
    proxy = await start_proxy(apps={"coding": app})
    await proxy.chat(key=mine)

    async def read(key):
        headers = {"x-api-key": key, "x-tokenweir-user": "u1"}
        response = await proxy.client.get("/v1/tokenweir/spend", headers=headers)
        return await response.json() if response.ok else response.status

    answer = await read(mine)
    assert [answer["daily"][f"{n}_usd"] for n in ("spent", "budget", "left")] == [0.0025, 1, 0.9975]
    assert (answer["user"], answer["monthly"]["left_usd"]) == ("u1", None)
    assert answer["monthly"]["spent_usd"] == 0.0025
    assert (await read(other))["daily"]["spent_usd"] == 0
    assert [await read(key) for key in ("app-key", "sk-own", mine[:-1])] == [403, 403, 401]
