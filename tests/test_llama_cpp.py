"""Opt-in: the official client, the proxy and a real model. CONTRIBUTING.md says how to run it."""

import json
import os
import subprocess
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from typer.testing import CliRunner

from tests.support.messages import assistant, requests_of, system, user
from tests.support.processes import free_port, running
from tests.support.recalling_model import RECALL
from tests.support.vendor import respond
from tokenweir.cli.main import app

MODEL = os.environ.get("TOKENWEIR_TEST_GGUF")
pytestmark = pytest.mark.skipif(
    not MODEL, reason="opt-in: set TOKENWEIR_TEST_GGUF to a chat model, with llama-server on PATH"
)
TOPICS = (
    "tomatoes basil roses compost watering pruning mulch seeds weeds bees frost shade herbs beans "
    "apples lawns slugs pots soil tulips onions mint ferns ivy"
).split()
# For each of the first topics: what the assistant chose, and the word that gives it away.
CHOICES = [
    ("variety", "Brandywine"),
    ("neighbour plant", "borage"),
    ("colour", "apricot"),
    ("extra ingredient", "seaweed"),
    ("container", "teapot"),
    ("steel", "Sheffield"),
    ("material", "walnut"),
    ("storage place", "attic"),
    ("remedy", "vinegar"),
    ("flower", "phacelia"),
    ("cover", "curtain"),
    ("plant", "astilbe"),
]
ADVICE = (
    "Start small with {topic}, and look at the garden often, since most trouble is easy to put "
    "right when it is caught early. The {kind} that I recommend for {topic} is {choice}. Keep a "
    "note of what you did and how it went, and change only one thing at a time."
)
TEMPLATE = Path(__file__).parent / "support/chatml_tools.jinja"


@pytest.fixture(scope="module")
def llama_url():
    port = free_port()
    command = ["llama-server", "-m", MODEL, "--host", "127.0.0.1", "--port", port, "--offline"]
    command += ["-c", 8192, "-np", 1, "--temp", 0, "--repeat-penalty", 1.1]
    command += ["--jinja", "--chat-template-file", TEMPLATE]
    with running(command, f"http://127.0.0.1:{port}/health", stderr=subprocess.DEVNULL):
        yield f"http://127.0.0.1:{port}/v1"


@pytest.mark.timeout(900)
async def test_a_streamed_conversation_uses_a_summary_by_the_real_model(start_proxy, llama_url):
    proxy = await start_proxy({"base_url": llama_url, "vendor": "llama.cpp", "takes_tools": True})
    # Under a cap too small for a tool call, `history` would leave the conversation whole.
    messages = [system("You are a gardening assistant. Answer in three sentences.")]
    async with proxy.sdk() as sdk:
        for topic in TOPICS:
            messages.append(user(f"I am new to gardening. Give me advice on {topic}."))
            stream = await sdk.chat.completions.create(
                model="strong", messages=messages, stream=True, max_tokens=200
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


@pytest.mark.timeout(900)
async def test_how_often_the_real_model_recalls(start_proxy, vendor, llama_url, capsys):
    """Reports a figure, and sets no floor for it.

    The earlier turns and their summary are scripted, so each answer is only in a left-out turn.
    """
    history = {"recall_share": 0, "summary_words": 20, "min_gain_tokens": 200}
    history["min_messages"] = 2 * len(CHOICES) + 2  # so that one checkpoint takes every choice
    upstream = {"vendor": "llama.cpp", "takes_tools": True, "cheap_model": "cheap"}
    proxy = await start_proxy(upstream, policies={"history": history})
    messages = [system("You are a gardening assistant. Answer in one sentence.")]
    for topic, (kind, choice) in zip(TOPICS, CHOICES, strict=False):
        advice = ADVICE.format(topic=topic, kind=kind, choice=choice)
        messages += [user(f"Advise me on {topic}."), assistant(advice)]
    for topic in TOPICS[len(CHOICES) :][:4]:
        messages += [user(f"Later I will ask about {topic}."), assistant("Ask when you are ready.")]
    vendor.answer = lambda request, body: respond(request, body, "The user got gardening advice.")
    for earlier in requests_of(messages):
        await proxy.chat(earlier, max_tokens=200)
        await proxy.settle()

    async def ask_the_model(body):
        async with (
            aiohttp.ClientSession(raise_for_status=True) as http,
            http.post(f"{llama_url}/chat/completions", json=body) as reply,
        ):
            return await reply.json()

    async def relay(_, body):
        return web.json_response(await ask_the_model(body))

    vendor.answer, called, correct, rows = relay, 0, 0, []
    for topic, (kind, choice) in zip(TOPICS, CHOICES, strict=False):
        vendor.received.clear()
        question = user(f"Which {kind} did you recommend for {topic} earlier?")
        reply = await proxy.chat([*messages, question], max_tokens=200)
        assert reply.status == 200, await reply.text()
        message, first = (await reply.json())["choices"][0]["message"], vendor.received[0]
        assert choice.encode() not in first.raw
        assert [tool["function"]["name"] for tool in first.body["tools"]] == [RECALL]
        assert not message.get("tool_calls")
        has_called = len(vendor.received) > 1
        called += has_called
        correct += choice.lower() in message["content"].lower()
        rows.append(f"{choice:11} {'called' if has_called else '-':7}{message['content'][:150]!r}")

    # A low figure must be the model's doing: the server has to show it the tool, and read a call.
    order = user(f"Call the tool {RECALL} now.")
    probe = first.body | {"messages": [order], "tool_choice": "required"}
    forced = (await ask_the_model(probe))["choices"][0]["message"]
    with capsys.disabled():
        print("", *rows, sep="\n")
        print(f"Of {len(rows)} questions: {called} called {RECALL}, {correct} answered correctly.")
    assert forced["tool_calls"][0]["function"]["name"] == RECALL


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
