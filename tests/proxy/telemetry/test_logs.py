import asyncio
import json
import os
import sys
from contextlib import suppress

import aiohttp

from tests.support.messages import user
from tests.support.processes import free_port
from tokenweir.util.pipes import LineQueue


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


async def test_full_pipes_hold_up_neither_requests_nor_the_stop(vendor, tmp_path):
    unread, full = os.pipe()
    os.set_blocking(full, False)
    with suppress(BlockingIOError):
        while True:
            os.write(full, b"\n" * 4096)
    os.set_blocking(full, True)
    port = free_port()
    serve = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "tokenweir", "serve", f"--port={port}", f"--upstream={vendor.url}"),
        cwd=tmp_path,
        stdout=full,
        stderr=full,
    )
    try:
        async with asyncio.timeout(60):
            while not vendor.received:
                with suppress(aiohttp.ClientConnectionError):
                    async with aiohttp.request("GET", f"http://127.0.0.1:{port}/v1/models"):
                        continue
                await asyncio.sleep(0.05)
            serve.terminate()
            assert await serve.wait() == 0
    finally:
        with suppress(ProcessLookupError):
            serve.kill()
        os.close(unread)
        os.close(full)


def test_lines_that_do_not_fit_are_counted():
    reading, writing = os.pipe()
    lines = LineQueue(writing, "dropped {}".format)
    for _ in range(10):
        lines.add("x" * 2**20)
    with os.fdopen(reading, "rb") as pipe:
        assert next(line for line in pipe if not line.startswith(b"x")) == b"dropped 6\n"
    os.close(writing)
