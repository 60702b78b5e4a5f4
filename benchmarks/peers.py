"""Installs other proxies from their registries, and starts them offline on loopback."""

import gzip
import json
import secrets
import subprocess
from importlib.resources import files

from benchmarks.rig import MODEL

_PYTHON_PEERS = {"litellm": "litellm[proxy]==1.108.36", "headroom": "headroom-ai[proxy]==0.42.0"}
_NODE_PEERS = {
    "dependencies": {"@portkey-ai/gateway": "1.15.2"},
    "overrides": {"@hono/node-server": "1.13.8"},  # its streams fail on later ones
}
_LOCAL_DATA = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
_OFFLINE = {
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOG": "ERROR",
    "LITELLM_TELEMETRY_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    **{f"LITELLM_LOCAL_{name}": "True" for name in _LOCAL_DATA.split()},
    **{f"HEADROOM_{name}": "1" for name in ("OFFLINE", "BINARIES_OFFLINE", "SKIP_UPSTREAM_CHECK")},
    **{f"HEADROOM_{name}": "off" for name in ("BEACON", "TELEMETRY", "UPDATE_CHECK")},
}
# tiktoken's name for the vocabulary in its cache.
_VOCABULARY = "fb374d419588a4632f3f557e76b4b70aebbca790"
# Portkey would listen on every interface.
_LOOPBACK_ONLY = """
const { Server } = require("node:net"), { listen } = Server.prototype;
Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, port, "127.0.0.1", rest.find((each) => typeof each === "function"));
};
"""


def install(folder):
    folder.mkdir(exist_ok=True)
    for name, requirement in _PYTHON_PEERS.items():
        if not (folder / name / "bin" / name).exists():
            subprocess.run(["uv", "venv", "--clear", folder / name], check=True)
            options = "--compile-bytecode", "--python", folder / name
            subprocess.run(["uv", "pip", "install", *options, requirement], check=True)
    if not (folder / "node_modules").exists():
        (folder / "package.json").write_text(json.dumps(_NODE_PEERS))
        subprocess.run(["npm", "install", "--ignore-scripts"], cwd=folder, check=True)


def start(rig, folder):
    vendor, scratch = rig.vendor.url, rig.folder
    packed = (
        files("tokenweir_policies.core").joinpath("data", "o200k_base.tiktoken.gz").read_bytes()
    )
    (scratch / _VOCABULARY).write_bytes(gzip.decompress(packed))
    env = _OFFLINE | {"TIKTOKEN_CACHE_DIR": str(scratch), "HOME": str(scratch)}
    key = env["LITELLM_MASTER_KEY"] = f"sk-{secrets.token_hex(32)}"
    model = {"model": f"openai/{MODEL}", "api_base": f"{vendor}/v1", "api_key": "benchmark"}
    listed = {"model_list": [{"model_name": MODEL, "litellm_params": model}]}
    (scratch / "litellm.yaml").write_text(json.dumps(listed))
    (scratch / "loopback.cjs").write_text(_LOOPBACK_ONLY)
    litellm = [folder / "litellm/bin/litellm", "--config", scratch / "litellm.yaml"]
    headroom = [
        *(folder / "headroom/bin/headroom", "proxy"),
        *(
            f"--{api}-api-url={vendor}"
            for api in "openai anthropic gemini cloudcode vertex".split()
        ),
        *(f"--no-{part}" for part in "telemetry subscription-tracking rate-limit cache".split()),
        *("--disable-kompress", "--stateless"),
    ]
    gateway = folder / "node_modules/@portkey-ai/gateway/build/start-server.js"
    portkey = ["node", "--require", scratch / "loopback.cjs", gateway, "--headless"]

    def on_loopback(command):
        return lambda port: [*command, "--host", "127.0.0.1", "--port", port]

    return {
        "LiteLLM": rig.start(
            on_loopback(litellm),
            ready="/health/liveliness",
            headers={"Authorization": f"Bearer {key}"},
            env=env,
        ),
        "Headroom": rig.start(on_loopback(headroom), ready="/livez", env=env),
        "Portkey": rig.start(
            lambda port: [*portkey, f"--port={port}"],
            ready="/",
            headers={"x-portkey-provider": "openai", "x-portkey-custom-host": f"{vendor}/v1"},
        ),
    }
