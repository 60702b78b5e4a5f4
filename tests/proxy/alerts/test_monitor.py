async def test_an_open_alert_is_shown_as_it_stands_now(start_proxy):
    proxy = await start_proxy(alerts={"request_tokens": 100})
    for count in (1, 30):
        while len(proxy.entries) < count:
            await proxy.chat()
        await proxy.client.get("/api/overview")  # moves the rows into the ledger
        await proxy.monitor.check()
        [alert] = (await (await proxy.client.get("/api/overview")).json())["alerts"]
        assert alert["summary"].startswith(f"Requests over 100 tokens: {count}.")
