import json


async def test_only_an_app_that_asks_is_captured_in_a_private_file(start_proxy, tmp_path):
    proxy = await start_proxy(apps={"kept": {"capture": True}})
    body = b'{\r\n"model": "strong",\n"messages": [{"role": "user", "content": "a\\nb"}]}'
    for path in ("/v1", "/apps/kept/v1"):
        await proxy.client.post(
            f"{path}/chat/completions", data=body, headers={"Authorization": "Bearer sk-x"}
        )
    await proxy.client.close()
    file = tmp_path / "data/capture.jsonl"
    [line] = file.read_text().splitlines()
    assert (json.loads(line)["request"], "sk-x" in line) == (json.loads(body), False)
    assert not file.stat().st_mode & 0o077
