"""Starts servers on their cores, and loads them with `wrk`.

Each proxy gets one core. The load and the mock vendor share another.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support.messages import assistant, calling, orders, prose, result, system, user
from tests.support.processes import free_port, running

CONNECTIONS, MODEL = 64, "gpt-4o"
PYTHON = [sys.executable, "-m"]
_SCRIPT = """
local pieces = {}
for piece in (io.open(%s):read("*a") .. "UNIQUE"):gmatch("(.-)UNIQUE") do
  pieces[#pieces + 1] = piece
end
local count, headers, cycle, numbered = %d, {%s}, %d, {}
for name, value in pairs(headers) do
  numbered[name] = value:match("(.*)NTH$")
end
request = function()
  count = count + 1
  for name, start in pairs(numbered) do
    headers[name] = start .. (count %% cycle)
  end
  return wrk.format("POST", nil, headers, table.concat(pieces, tostring(count)))
end
done = function(summary, latency)
  local errors = summary.errors
  print(string.format("RESULT %%d %%f %%f %%f %%d", summary.requests, summary.duration,
    latency:percentile(50), latency:percentile(99), errors.status + errors.read + errors.connect))
end
"""


class Server(NamedTuple):
    url: str
    process: psutil.Process
    seconds_to_ready: float
    headers: dict

    def cpu_seconds(self):
        family = [self.process, *self.process.children(recursive=True)]
        return sum(sum(each.cpu_times()[:2]) for each in family)

    def megabytes(self):
        family = [self.process, *self.process.children(recursive=True)]
        return sum(each.memory_info().rss for each in family) / 2**20

    def wait_until_idle(self):
        """The requests that a load left behind must not slow the next one."""
        while True:
            before = self.cpu_seconds()
            time.sleep(0.2)
            if self.cpu_seconds() - before < 0.05:
                return


class Load(NamedTuple):
    requests: int
    per_second: float
    median_ms: float
    p99_ms: float


def show(*cells):
    print(
        "|", " | ".join(f"{c:,}" if isinstance(c, int) else str(c) for c in cells), "|", flush=True
    )


def show_head(*cells):
    print()
    show(*cells)
    print("|---" * len(cells) + "|")


def history_of(size, shape="chat"):
    messages = [system("You are a helpful assistant. " + prose("rules", 14))]
    length = len(json.dumps(messages))
    while length < size - 250:
        turn = [user(prose(length, 40)), assistant(prose(-length, 100))]
        if shape == "agent":
            turn[1:1] = [calling("list_orders", {"page": length}), result(orders(10))]
        messages, length = messages + turn, length + len(json.dumps(turn))
    return messages


def request_of(size, shape="chat", **fields):
    """`UNIQUE` becomes a new number in each request."""
    question = user("What is the status of request number UNIQUE?")
    return {"model": MODEL, "messages": [*history_of(size, shape), question], **fields}


def _on_core(core, command):
    return ["taskset", "-c", str(sorted(os.sched_getaffinity(0))[core]), *map(str, command)]


class Rig(contextlib.ExitStack):
    def __enter__(self):
        if not shutil.which("wrk"):
            raise SystemExit("install wrk first, for instance with `apt-get install wrk`")
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.vendor = self.start(
            lambda port: [*PYTHON, "benchmarks.servers", "vendor", port], core=0
        )
        return self

    def start(self, command_for, *, core=1, ready="/healthz", headers=None, env=None):
        port, start = free_port(), time.perf_counter()
        url, log = f"http://127.0.0.1:{port}", self.enter_context((self.folder / "log").open("a"))
        options = {"stdout": subprocess.DEVNULL, "stderr": log, "env": os.environ | (env or {})}
        try:
            command = _on_core(core, command_for(port))
            process = self.enter_context(running(command, url + ready, **options))
        except AssertionError:
            raise SystemExit(f"a server did not start:\n{self._log_end()}") from None
        server = Server(
            url, psutil.Process(process.pid), time.perf_counter() - start, headers or {}
        )
        time.sleep(1)  # for what it loads once it is ready
        server.wait_until_idle()
        return server

    def _log_end(self):
        return (self.folder / "log").read_text()[-2000:]

    def bare_relay(self):
        return self.start(
            lambda port: [*PYTHON, "benchmarks.servers", "relay", port, self.vendor.url]
        )

    def tokenweir(self, **settings):
        """On its defaults: policies, metrics, log and ledger."""
        config = Path(tempfile.mkdtemp(dir=self.folder), "config.yaml")
        upstream = {"base_url": f"{self.vendor.url}/v1", "cheap_model": "gpt-4o-mini"}
        config.write_text(json.dumps({"upstreams": {"mock": upstream}, **settings}))
        return self.start(
            lambda port: [*PYTHON, "tokenweir", "serve", "--config", config, "--port", port]
        )

    def load(
        self, server, body, seconds, connections=CONNECTIONS, path="/v1/chat/completions", cycle=1
    ):
        """`NTH` at the end of a header counts from 0 to `cycle`, again and again."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        (folder / "body").write_text(json.dumps(body, ensure_ascii=False))
        headers = {"Content-Type": "application/json", "Authorization": "Bearer benchmark"}
        listed = ", ".join(f'["{name}"] = "{v}"' for name, v in (headers | server.headers).items())
        first = time.time() % 10**5 * 10**7
        (folder / "load.lua").write_text(
            _SCRIPT % (json.dumps(f"{folder}/body"), first, listed, cycle)
        )
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "60s"]
        command = _on_core(0, ["wrk", *options, "-s", folder / "load.lua", server.url + path])
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        requests, micros, median, p99, errors = map(
            float, re.search("RESULT (.*)", output)[1].split()
        )
        if errors:
            raise SystemExit(f"{errors:.0f} requests failed:\n{self._log_end()}")
        server.wait_until_idle()
        return Load(int(requests), requests / micros * 1e6, median / 1000, p99 / 1000)
