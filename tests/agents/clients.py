"""Runs a real coding agent through `tokenweir serve`, in a network that has only loopback.

`run_agent` starts this module again under `unshare`. In there, requests go from the agent through
a tap that records their bytes, to the proxy, and on to the scripted vendor.
"""

import asyncio
import contextlib
import http.client
import io
import json
import os
import pickle
import socket
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import sqlalchemy as sa
from aiohttp.test_utils import TestServer

from tests.agents.vendor import ROUNDS, Request, ScriptedVendor, note_name, note_word
from tests.support.processes import program
from tests.support.replicas import FROM_SOURCE, Replica
from tokenweir.config.loader import load_config
from tokenweir.reports.reading import open_ledger

PROGRAMS = os.environ.get("TOKENWEIR_TEST_AGENTS")
APP, APP_KEY, VENDOR_KEY = "coding", "tw-made-up-app-key-0123456789", "sk-made-up-vendor-key"
TASK = "Read the twenty notes in this folder, one at a time."
SECONDS_TO_FINISH = 100


@dataclass
class Plan:
    agent: str
    app: dict = field(default_factory=dict)
    """Settings of the proxy's app."""
    person: str | None = None
    """Who is issued the key. With nobody, the agent gets the app's own key."""
    environment: dict[str, str] = field(default_factory=dict)


@dataclass
class Run:
    output: str
    sent: list[Request]
    """What the agent sent to the proxy."""
    received: list[Request]
    """What the proxy sent to the vendor."""
    ledger: list[dict]


def claude_code(home, url, key):
    switches = "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_TELEMETRY DISABLE_AUTOUPDATER"
    environment = dict.fromkeys([*switches.split(), "DISABLE_ERROR_REPORTING"], "1")
    environment |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": key}
    return ["claude", "-p", TASK, "--allowedTools", "Read", "--output-format", "json"], environment


def codex_with_own_provider(home, url, key):
    provider = f"""
        model_provider = "tokenweir"
        [model_providers.tokenweir]
        name = "tokenweir"
        base_url = "{url}/v1"
        env_key = "TOKENWEIR_KEY"
    """
    return _codex(home, provider), {"TOKENWEIR_KEY": key}


def codex_with_builtin_provider(home, url, key):
    return _codex(home, f'openai_base_url = "{url}/v1"'), {"CODEX_API_KEY": key}


def _codex(home, provider):
    settings = """
        model_reasoning_effort = "high"
        check_for_update_on_startup = false
        web_search = "disabled"
        analytics.enabled = false
        otel.metrics_exporter = "none"
        features.plugins = false
    """
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(settings + provider)
    return ["codex", "exec", "--json", "--skip-git-repo-check", "-s", "read-only", TASK]


def opencode(home, url, key):
    """Claude over Chat Completions, which the proxy translates."""
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": "{env:TOKENWEIR_KEY}"},
        "models": {"claude-sonnet-5-5": {}},
    }
    return _opencode(home, key, "tokenweir", provider, "claude-sonnet-5-5")


def opencode_with_anthropic_provider(home, url, key):
    provider = {"options": {"baseURL": f"{url}/v1", "apiKey": "{env:TOKENWEIR_KEY}"}}
    return _opencode(home, key, "anthropic", provider, "claude-sonnet-5-5")


def _opencode(home, key, name, provider, model):
    (home / ".config/opencode").mkdir(parents=True)
    (home / ".config/opencode/opencode.json").write_text(json.dumps({"provider": {name: provider}}))
    unwanted = "AUTOUPDATE MODELS_FETCH DEFAULT_PLUGINS LSP_DOWNLOAD".split()
    environment = {f"OPENCODE_DISABLE_{each}": "1" for each in unwanted}
    environment |= {"OPENCODE_PURE": "1", "TOKENWEIR_KEY": key}
    return ["opencode", "run", "--format", "json", "-m", f"{name}/{model}", TASK], environment


AGENTS = {
    start.__name__: start
    for start in (
        claude_code,
        codex_with_own_provider,
        codex_with_builtin_provider,
        opencode,
        opencode_with_anthropic_provider,
    )
}


def run_agent(plan, folder):
    """Fails unless the agent exits with status 0. It never runs one outside a namespace."""
    (folder / "plan.json").write_text(json.dumps(vars(plan)))
    # With its own process ids too, nothing that an agent starts outlives the run.
    command = [program("unshare", "util-linux"), "--map-root-user", "--net"]
    command += ["--pid", "--mount-proc", "--kill-child"]
    command += [sys.executable, "-m", "tests.agents.clients", folder]
    command += [program("ip", "iproute2", "/usr/sbin", "/sbin")]
    done = subprocess.run(
        command,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=SECONDS_TO_FINISH + 60,
    )
    assert done.returncode == 0, f"{done.stderr}\nThe logs are in {folder}"
    return Run(**pickle.loads((folder / "run.pickle").read_bytes()))


class Tap:
    """Relays TCP to a port, and keeps what the callers sent."""

    def __init__(self, port):
        self._port, self._chunks = port, []

    async def relay(self, from_agent, to_agent):
        from_proxy, to_proxy = await asyncio.open_connection("127.0.0.1", self._port)
        await asyncio.gather(
            self._copy(from_agent, to_proxy, self._chunks), self._copy(from_proxy, to_agent, [])
        )

    @staticmethod
    async def _copy(reader, writer, kept):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while chunk := await reader.read(2**16):
                kept.append((reader, chunk))
                writer.write(chunk)
                await writer.drain()

    def requests(self):
        """In the order in which they were complete."""
        pending, requests = {}, []
        for connection, chunk in self._chunks:
            pending[connection] = pending.get(connection, b"") + chunk
            if b"\r\n\r\n" not in pending[connection]:
                continue
            stream = io.BytesIO(pending[connection])
            method, path, _ = stream.readline().decode().split()
            headers = {k.lower(): v for k, v in http.client.parse_headers(stream).items()}
            assert "transfer-encoding" not in headers, "the tap cannot read a chunked request"
            size = int(headers.get("content-length", 0))
            if len(raw := stream.read(size)) == size:
                requests.append(Request(method, path, headers, raw))
                pending[connection] = stream.read()
        return requests


def write_project(folder):
    folder.mkdir()
    for number in range(ROUNDS):
        lines = [f"Bed {number}, row {row}: watered, weeded and mulched." for row in range(40)]
        (folder / note_name(number)).write_text("\n".join([note_word(number), *lines, ""]))
    return folder


def proxy_settings(plan, vendor_url):
    openai = {"base_url": f"{vendor_url}/v1", "vendor": "openai"}
    claude = {"base_url": vendor_url, "kind": "anthropic", "models": ["claude-*"]}
    held = {"api_key": VENDOR_KEY}
    access = {"issued_keys": True} if plan.person else {"keys": [APP_KEY]}
    return {
        "upstreams": {"openai": openai | held, "claude": claude | held},
        "apps": {APP: access | plan.app},
    }


def issue_key(proxy, person):
    """It is issued before the proxy starts, which then needs no time to learn of it."""
    command = [*FROM_SOURCE, "keys", "new", "--app", APP, "--user", person, "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=proxy.folder))["key"]


async def launch(plan, folder, project, url, key):
    home = folder / "home"
    (home / "tmp").mkdir(parents=True)
    command, environment = AGENTS[plan.agent](home, url, key)
    programs = Path.cwd() / PROGRAMS
    path = f"{programs}:/usr/bin:/bin"
    environment |= {"HOME": str(home), "TMPDIR": str(home / "tmp"), "PATH": path}
    with (folder / "agent.out").open("w") as output, (folder / "agent.err").open("w") as errors:
        process = await asyncio.create_subprocess_exec(
            programs / command[0],
            *command[1:],
            cwd=project,
            env=environment | plan.environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
        )
    try:
        return await asyncio.wait_for(process.wait(), SECONDS_TO_FINISH)
    except TimeoutError:
        process.kill()
        return await process.wait()


async def drive(plan, folder):
    project = write_project(folder / "project")
    vendor = ScriptedVendor(project)
    async with TestServer(vendor.app) as server, aiohttp.ClientSession() as session:
        settings = proxy_settings(plan, f"http://127.0.0.1:{server.port}")
        proxy = Replica(folder / "proxy", session, settings)
        key = issue_key(proxy, plan.person) if plan.person else APP_KEY
        tap = Tap(proxy.port)
        try:
            await proxy.start()
            with contextlib.closing(await asyncio.start_server(tap.relay, "127.0.0.1")) as door:
                url = f"http://127.0.0.1:{door.sockets[0].getsockname()[1]}"
                status = await launch(plan, folder, project, url, key)
        finally:
            await proxy.stop()
    with open_ledger(load_config(proxy.config_file)) as queries:
        rows = queries._all(sa.text("SELECT * FROM requests ORDER BY time"))
    output = (folder / "agent.out").read_text()
    run = Run(output, tap.requests(), vendor.received, [dict(row) for row in rows])
    (folder / "run.pickle").write_bytes(pickle.dumps(vars(run)))
    if status:
        errors = (folder / "agent.err").read_text()
        sys.exit(f"{plan.agent} exited with {status}:\n{output[-2000:]}\n{errors[-2000:]}")


def main(folder, ip):
    if (interfaces := [name for _, name in socket.if_nameindex()]) != ["lo"]:
        sys.exit(f"Agents run only where loopback is the one interface, but found {interfaces}.")
    subprocess.run([ip, "link", "set", "lo", "up"], check=True)
    asyncio.run(drive(Plan(**json.loads((folder / "plan.json").read_text())), folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
