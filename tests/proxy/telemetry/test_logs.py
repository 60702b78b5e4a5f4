import json

from tests.support.messages import user


async def test_a_request_is_one_json_line_without_text_or_key(start_proxy, capfd):
    proxy = await start_proxy(log_requests=True)
    await proxy.chat([user("my secret")], model='strong"\nforged', key="sk-hidden")
    await proxy.chat([user("my secret")])
    await proxy.client.close()
    output = capfd.readouterr().out
    odd, plain = map(json.loads, output.splitlines())
    assert (odd["model"], odd["cost_usd"]) == ('strong"?forged', None)
    assert (plain["cost_usd"], plain["usage"]["input"], plain["units"]) == (0.0025, 1000, {})
    assert "secret" not in output
    assert "sk-" not in output
