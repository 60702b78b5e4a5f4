"""Opt-in: the official client, the proxy and a real model. CONTRIBUTING.md says how to run it."""

import os
import subprocess

import pytest

from tests.support.messages import assistant, system, user
from tests.support.processes import free_port, running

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
