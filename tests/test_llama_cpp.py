"""Opt-in: the official client, the proxy and a real model. CONTRIBUTING.md says how to run it."""

import json
import os
import subprocess

import pytest
from typer.testing import CliRunner

from tests.support.messages import assistant, system, user
from tests.support.processes import free_port, running
from tokenweir.cli.main import app

MODEL = os.environ.get("TOKENWEIR_TEST_GGUF")
pytestmark = pytest.mark.skipif(
    not MODEL, reason="opt-in: set TOKENWEIR_TEST_GGUF to a chat model, with llama-server on PATH"
)
TOPICS = (
    "tomatoes basil roses compost watering pruning mulch seeds weeds bees frost shade herbs beans "
    "apples lawns slugs pots soil tulips onions mint ferns ivy"
).split()


@pytest.fixture(scope="module")
def llama_url():
    port = free_port()
    command = ["llama-server", "-m", MODEL, "--host", "127.0.0.1", "--port", port, "--offline"]
    command += ["-c", 8192, "-np", 1, "--temp", 0, "--repeat-penalty", 1.1]
    with running(command, f"http://127.0.0.1:{port}/health", stderr=subprocess.DEVNULL):
        yield f"http://127.0.0.1:{port}/v1"


@pytest.mark.timeout(900)
async def test_a_streamed_conversation_uses_a_summary_by_the_real_model(start_proxy, llama_url):
    proxy = await start_proxy({"base_url": llama_url})
    messages = [system("You are a gardening assistant.")]
    async with proxy.sdk() as sdk:
        for topic in TOPICS:
            messages.append(user(f"I am new to gardening. Give me advice on {topic}."))
            stream = await sdk.chat.completions.create(
                model="strong", messages=messages, stream=True, max_tokens=60
            )
            reply = "".join([chunk.choices[0].delta.content or "" async for chunk in stream])
            assert reply.strip()
            messages.append(assistant(reply))
            await proxy.settle()
            if any(entry.policies for entry in proxy.entries):
                break

    *_, before, after = (entry for entry in proxy.entries if entry.kind == "request")
    assert after.policies == {"history": "adopted a summary"}
    assert after.usage.input < before.usage.input
    assert not any(entry.is_estimated for entry in proxy.entries)
    assert 'event="summary_written"' in await proxy.metrics()


@pytest.mark.parametrize(
    ("policies", "status"), [({}, 0), ({"clean": {"user_text": {"max_chars": 100}}}, 1)]
)
def test_a_live_check_notices_a_policy_that_cuts_the_answer_out(
    llama_url, tmp_path, policies, status
):
    padding = "The weather was mild and nothing much happened. " * 4
    question = f"{padding}My cat is called Biscuit. {padding}What is my cat called?"
    case = {
        "model": "m",
        "messages": [user(question)],
        "max_tokens": 30,
        "expect": {"keywords": ["Biscuit"]},
    }
    (tmp_path / "cases.jsonl").write_text(json.dumps(case))
    settings = {
        "upstreams": {"u": {"base_url": llama_url, "vendor": "llama.cpp"}},
        "policies": policies,
    }
    (tmp_path / "c.yaml").write_text(json.dumps(settings))
    command = [
        "replay",
        f"{tmp_path}/cases.jsonl",
        "--live",
        "--yes",
        "--config",
        f"{tmp_path}/c.yaml",
    ]
    outcome = CliRunner().invoke(app, command)
    assert (outcome.exit_code, "1 pass direct" in outcome.stdout) == (status, True)
