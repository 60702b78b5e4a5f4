"""Requests a second and added latency, beside a bare aiohttp relay: `python -m benchmarks.speed`.

Needs Linux, two cores and `wrk`. Each proxy gets one core; the load and the mock vendor share
another. A request repeats its history and ends in a message never seen before.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.messages import assistant, calling, orders, prose, result, system, user
from tests.support.processes import free_port, running

SIZES = {"300 B": 300, "20 KB": 20_000, "400 KB": 400_000}
CONNECTIONS = 64
SCRIPT = """
local body = io.open("%s"):read("*a")
local head, tail = body:match("^(.*)UNIQUE(.*)$")
local count = os.time() %% 100000 * 10000000
local headers = {["Content-Type"] = "application/json", Authorization = "Bearer benchmark"}
request = function()
  count = count + 1
  return wrk.format("POST", nil, headers, head .. count .. tail)
end
done = function(summary, latency)
  local errors = summary.errors
  print(string.format("RESULT %%f %%f %%d", summary.requests / summary.duration * 1e6,
    latency:percentile(50), errors.status + errors.read + errors.write + errors.connect))
end
"""


def request_of(size, shape):
    messages = [system("You are a helpful assistant. " + prose("rules", 14))]
    while len(json.dumps(messages)) < size - 250:
        turn = len(messages)
        messages.append(user(prose(turn, 40)))
        if shape == "agent":
            messages += [calling("list_orders", {"page": turn}), result(orders(10))]
        messages.append(assistant(prose(-turn, 100)))
    messages.append(user("What is the status of request number UNIQUE?"))
    return json.dumps({"model": "strong", "messages": messages})


def on_core(core, *command):
    return ["taskset", "-c", str(sorted(os.sched_getaffinity(0))[core]), *map(str, command)]


def load(url, script, connections, seconds):
    """Requests a second, and the median latency in microseconds."""
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", script]
    command = on_core(0, "wrk", *options, f"{url}/v1/chat/completions")
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rate, latency, errors = re.search(r"RESULT (\S+) (\S+) (\S+)", output).groups()
    if int(errors):
        raise SystemExit(f"{errors} requests to {url} failed")
    return float(rate), float(latency)


@contextlib.contextmanager
def servers(folder):
    """The URLs of the vendor, the bare relay and tokenweir on its defaults."""
    ports = [free_port() for _ in range(3)]
    vendor, _, _ = urls = [f"http://127.0.0.1:{port}" for port in ports]
    config = folder / "config.yaml"
    upstream = {"base_url": f"{vendor}/v1", "cheap_model": "cheap"}
    prices = {"*": {"input": 2, "cached_input": 0.1, "cache_write": 2.5, "output": 10}}
    config.write_text(json.dumps({"upstreams": {"mock": upstream}, "prices": prices}))
    python = [sys.executable, "-m"]
    commands = [
        on_core(0, *python, "benchmarks.servers", "vendor", ports[0]),
        on_core(1, *python, "benchmarks.servers", "relay", ports[1], vendor),
        on_core(1, *python, "tokenweir", "serve", "--config", config, "--port", ports[2]),
    ]
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        for command, url in zip(commands, urls, strict=True):
            stack.enter_context(running(command, f"{url}/healthz", stdout=log, stderr=log))
        yield urls


def measure(urls, script, seconds, rounds):
    vendor, *proxies = urls
    rates = [[load(url, script, CONNECTIONS, seconds)[0] for url in proxies] for _ in range(rounds)]
    relay, ours = map(statistics.median, zip(*rates, strict=True))
    direct = load(vendor, script, 1, 1)[1]
    added = " | ".join(
        f"{(load(url, script, 1, seconds)[1] - direct) / 1000:.2f}" for url in proxies
    )
    return f"{relay:,.0f} | {ours:,.0f} | {ours / relay:.0%} | {added}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=3, help="length of one measurement")
    parser.add_argument("--rounds", type=int, default=3, help="measurements to take the median of")
    args = parser.parse_args()
    if not shutil.which("wrk"):
        raise SystemExit("install wrk first, for instance with `apt-get install wrk`")
    print("| Request | Relay req/s | Our req/s | Share | Relay adds, ms | We add, ms |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name, servers(folder := Path(name)) as urls:
        body, script = folder / "body.json", folder / "load.lua"
        script.write_text(SCRIPT % body)
        for label, size in SIZES.items():
            for shape in ("chat", "agent") if size > 300 else ("chat",):
                body.write_text(request_of(size, shape))
                row = measure(urls, script, args.seconds, args.rounds)
                print(f"| {label}, {shape} | {row} |", flush=True)


if __name__ == "__main__":
    main()
