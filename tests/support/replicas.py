"""`tokenweir serve` as a real process."""

import asyncio
import json
import subprocess
import sys

import aiohttp
import sqlalchemy as sa

from tests.support.admin import signing_in
from tests.support.books import ALWAYS
from tests.support.messages import user
from tests.support.processes import free_port
from tokenweir.config.loader import load_config
from tokenweir.reports.reading import open_ledger

FROM_SOURCE = sys.executable, "-m", "tokenweir"


class Replica:
    def __init__(self, folder, http, settings, options=(), port=None, command=FROM_SOURCE):
        folder.mkdir(exist_ok=True)
        self.folder, self._http, self._options = folder, http, list(options)
        self.config_file, self.settings = folder / "config.yaml", settings
        self.config_file.write_text(json.dumps(settings))
        self.port, self._command = port or free_port(), command
        self.url, self.process = f"http://127.0.0.1:{self.port}", None

    async def start(self):
        serve = ["serve", "--config", self.config_file, "--port", self.port, *self._options]
        with (self.folder / "log").open("a") as log:
            self.process = await asyncio.create_subprocess_exec(
                *map(str, [*self._command, *serve]),
                stdout=subprocess.DEVNULL,
                stderr=log,
            )
        async with asyncio.timeout(60):
            while True:
                assert self.process.returncode is None, self.log
                try:
                    await self.get("/healthz")
                    return self
                except aiohttp.ClientConnectionError:
                    await asyncio.sleep(0.05)

    async def stop(self):
        if self.process and self.process.returncode is None:
            self.process.terminate()
            await self.process.wait()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def admin_token(self):
        """From the settings, since a test may have broken the config file."""
        kept = self.folder / self.settings.get("data_dir", ".tokenweir") / "admin_token"
        return self.settings.get("admin_token") or (kept.exists() and kept.read_text().strip())

    async def metric(self, name):
        lines = (await self.get("/metrics")).splitlines()
        return sum(
            float(line.split()[-1]) for line in lines if line.startswith(f"tokenweir_{name}")
        )

    async def get(self, path):
        middlewares = [signing_in(lambda: self.admin_token)]
        async with self._http.get(self.url + path, middlewares=middlewares) as response:
            return await response.text()

    async def chat(self, messages=None, *, path="/v1", **fields):
        body = {"model": "strong", "messages": messages or [user("Why is the sky blue?")], **fields}
        async with self._http.post(f"{self.url}{path}/chat/completions", json=body) as response:
            await response.read()
            return response

    def ledger(self):
        """The ids of its rows, and its totals."""
        with open_ledger(load_config(self.config_file)) as queries:
            rows = queries._all(sa.text("SELECT request_id FROM requests WHERE kind = 'request'"))
            return [row["request_id"] for row in rows], queries.totals(ALWAYS)[0]
