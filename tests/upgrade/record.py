"""Has a release write a `data_dir` from synthetic traffic. README.md says how to run it."""

import asyncio
import fcntl
import gzip
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.conftest import PRICES
from tests.support.messages import assistant, calling, orders, prose, result, system, user
from tests.support.processes import until
from tests.support.replicas import Replica
from tests.support.vendor import Vendor, completion

SUMMARY = "They planned a winter garden beside the river."
UPSTREAM = {"prompt_cache": "markers", "cache_min_tokens": 100, "cheap_model": "cheap"}
SETTINGS = {
    "prices": PRICES,
    "apps": {"shop": {"team": "sales", "capture": True}},
    "alerts": {"request_tokens": 5000, "check_seconds": 0.2},
}
ORDERS = [user("List my orders."), calling("list_orders"), result(orders(8))]


async def answer(request, body):
    tokens = len(json.dumps(body["messages"])) // 6
    usage = {"prompt_tokens": tokens, "completion_tokens": 50}
    text = SUMMARY if body["model"] == "cheap" else "Hello."
    return web.json_response(completion(text, usage, model=body["model"]))


async def converse(replica, vendor):
    """Goes on until a checkpoint with a summary has been in use for two turns."""
    messages, summarised = [system("You are a helpful assistant."), *ORDERS], 0
    for turn in range(100):
        assert (await replica.chat(messages)).status == 200
        sent = next(each for each in reversed(vendor.received) if each.body["model"] == "strong")
        if (summarised := summarised + (SUMMARY.encode() in sent.raw)) == 2:
            return messages
        messages += [assistant(prose((turn, "a"), 250)), user(prose(turn, 10))]
    raise AssertionError("no checkpoint was made")


def rows_in(file, table):
    with closing(sqlite3.connect(file)) as database:
        return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


async def record(command, target, folder):
    async def serve(app):
        await (server := TestServer(app)).start_server()
        servers.append(server)
        return server

    servers, data = [], folder / ".tokenweir"
    vendor = await Vendor().start(serve)
    vendor.answer = answer
    settings = SETTINGS | {"upstreams": {"vendor": {"base_url": vendor.url, **UPSTREAM}}}
    async with aiohttp.ClientSession() as http:
        replica = Replica(folder, http, settings, command=[command])
        try:
            await replica.start()
            messages = await converse(replica, vendor)
            shipped = json.loads(await replica.get("/api/report"))["totals"]["requests"]
            await until(lambda: rows_in(data / "ledger.sqlite", "alerts"))
            with (data / "spool.lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # from here on, nothing can be shipped
                for request in (ORDERS, [user("Why is the sky blue?")]):
                    await replica.chat(request, path="/apps/shop/v1")
                await replica.stop()
        finally:
            await replica.stop()
    for server in servers:
        await server.close()

    (target / "data").mkdir(parents=True)
    shutil.copy(data / "capture.jsonl", target / "data")
    for file in data.glob("*.sqlite"):
        with closing(sqlite3.connect(file)) as database:
            database.execute("VACUUM INTO ?", [str(target / "data" / file.name)])
    report = [command, "report", "--by", "app,model", "--format", "json"]
    facts = {
        "time": time.time(),
        "settings": SETTINGS,
        "upstream": UPSTREAM,
        "summary": SUMMARY,
        "shipped_requests": shipped,
        "report": json.loads(await asyncio.to_thread(subprocess.check_output, report, cwd=folder)),
    }
    (target / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
    (target / "conversation.json.gz").write_bytes(gzip.compress(json.dumps(messages).encode()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(record(sys.argv[1], Path(sys.argv[2]), Path(scratch)))
