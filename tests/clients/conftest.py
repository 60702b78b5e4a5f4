import os
from pathlib import Path

import pytest

from tests.support import model
from tests.support.processes import program

HERE = Path(__file__).parent

# What each client is asked, in order, and what it must come back with.
RELAYED = [
    ("plain", "Where is it?", "It is in Oslo."),
    ("stream", "Where is it?", "It is in Oslo."),
    ("tools", "What is the weather?", "The tool said sunny."),
    ("structured", "Which city?", "Oslo"),
]
LOCAL = [
    ("plain", "hello", "Canned."),
    ("stream", "hello", "Canned."),
    ("tools", "hello", "Canned."),
    ("structured", "Garble.", "Nowhere"),  # the model fails, and the fallback stands in
    ("structured", "Garble.", "Nowhere"),  # so the model is not asked again
    ("after_hello", "Where is it?", "It is in Oslo."),
]


@pytest.fixture
def node():
    if not (HERE / "node/node_modules").exists() and not os.environ.get("CI"):
        pytest.skip("run `npm ci --prefix tests/clients/node` first")
    return program("node", "nodejs")


@pytest.fixture
def steps():
    return RELAYED + LOCAL


@pytest.fixture
async def base_url(start_proxy, vendor):
    """`strong` is served in OpenAI's form, and `claude-test` in Anthropic's."""
    vendor.answer = model.answer
    upstreams = {
        "openai": {"base_url": vendor.url},
        "anthropic": {"base_url": vendor.url, "kind": "anthropic", "models": ["claude*"]},
    }
    policies = {
        "intents": {"answers": {"greeting": {"reply": "Canned."}}},
        "json_guard": {"fallback": {"city": "Nowhere"}, "stop_retries": "always"},
    }
    proxy = await start_proxy(upstreams=upstreams, policies=policies)
    yield str(proxy.client.make_url("/v1"))
    assert {entry.outcome for entry in proxy.entries} == {"ok", "local"}
