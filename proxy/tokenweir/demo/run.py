"""Runs the real proxy against the simulated vendor, with a ledger that is thrown away."""

import asyncio
import json
import logging
import shlex
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path

import aiohttp

from tokenweir.config.model import Config
from tokenweir.demo import traffic
from tokenweir.demo.traffic import LARGE, SMALL
from tokenweir.demo.vendor import SimulatedVendor, filler, on_loopback
from tokenweir.http import headers
from tokenweir.server.app import PROXY, Proxy, create_app
from tokenweir.server.run import listening, on_signal
from tokenweir.util.threads import in_own_thread
from tokenweir_policies.core.conversation import Conversation
from tokenweir_policies.core.costs import CacheRules

NOTICE = "Demo: the vendor, its prices and all of this traffic are simulated."

_ALERT_HISTORY_SECONDS, _CHECK_SECONDS = 2 * 86_400, 3 * 3600


class Clock:
    """Runs in the past while the sample traffic is sent."""

    _behind = 0.0

    def __call__(self) -> float:
        return time.time() - self._behind

    def set(self, past: float | None) -> None:
        self._behind = 0 if past is None else time.time() - past


async def run_demo(listener: socket.socket) -> None:
    logging.disable(logging.ERROR)  # the dashboard shows the alerts
    clock, stopping = Clock(), on_signal(signal.SIGINT, signal.SIGTERM)
    vendor = SimulatedVendor(dict.fromkeys((LARGE, SMALL), CacheRules()), _write, clock)
    with tempfile.TemporaryDirectory(prefix="tokenweir-demo-") as folder:
        async with on_loopback(vendor.app()) as vendor_url:
            settings = traffic.SETTINGS | {
                "upstreams": {"simulated": {"base_url": f"{vendor_url}/v1", "cheap_model": SMALL}},
                "data_dir": folder,
                "log_requests": False,
            }
            config, config_file = Config.model_validate(settings), Path(folder, "config.yaml")
            await in_own_thread(lambda: config_file.write_text(json.dumps(settings)))
            app = create_app(config, clock=clock, notice=NOTICE, is_admin_open=True)
            async with listening(app, config, listener) as site:
                url = site.name
                print(f"{NOTICE}\nSending {traffic.DAYS} days of traffic…", file=sys.stderr)
                await _send_traffic(url, app[PROXY], clock, stopping)
                print(
                    f"Open {url}/dashboard\n"
                    f"Or call {url}/apps/support/v1 with the model {LARGE}.\n"
                    "For a report, run this in another terminal:\n"
                    f"  tokenweir report --config {shlex.quote(str(config_file))} --by team\n"
                    "Ctrl-C ends the demo, and deletes its ledger.",
                    file=sys.stderr,
                )
                await stopping.wait()


async def _send_traffic(url: str, proxy: Proxy, clock: Clock, stopping: asyncio.Event) -> None:
    now = time.time()
    check_at = now - _ALERT_HISTORY_SECONDS
    async with aiohttp.ClientSession(url) as http:
        for number, visit in enumerate(traffic.visits(now)):
            if stopping.is_set():
                return
            labels = {headers.SCENE: visit.scene, headers.SESSION: f"demo-{number}"}
            ends = [at for at, each in enumerate(visit.messages) if each["role"] == "assistant"]
            for turn, end in enumerate(end for end in ends if end > visit.earlier):
                clock.set(min(now, visit.time + turn * visit.pause_seconds))
                body = {"model": LARGE, "messages": visit.messages[:end], "tools": visit.tools}
                path = f"/apps/{visit.app}/v1/chat/completions"
                async with http.post(path, json=body, headers=labels) as reply:
                    await reply.read()
                if jobs := proxy.services.jobs.running:
                    await asyncio.wait(jobs)
            if visit.time > check_at:
                # A long visit has run the clock ahead of the traffic that is still to come.
                clock.set(visit.time)
                check_at = visit.time + _CHECK_SECONDS
                await _check_alerts(proxy)
    clock.set(None)
    await proxy.trial_sync.catch_up()
    await _check_alerts(proxy)


async def _check_alerts(proxy: Proxy) -> None:
    await in_own_thread(proxy.services.ledger.sync)
    await proxy.monitor.check()


def _write(prompt: Conversation) -> str:
    first, last = prompt.messages[0], prompt.messages[-1]
    if label := traffic.ticket_label(prompt.model, first.text, last.text):
        return label
    return filler(min(prompt.options.max_tokens or 600, 30 + min(600, prompt.tokens // 40)))
