"""Opt-in: a trial between two real models. CONTRIBUTING.md says how to run it."""

import contextlib
import os
import random
import shutil
import subprocess

import aiohttp
import pytest
from aiohttp import web

from tests.support.messages import system, user
from tests.support.processes import free_port, running
from tests.support.two_models import TRIAL, tasks_of

MODELS = {
    "strong": os.environ.get("TOKENWEIR_TEST_GGUF"),
    "cheap": os.environ.get("TOKENWEIR_TEST_SMALLER_GGUF"),
}
pytestmark = pytest.mark.skipif(
    not (all(MODELS.values()) and shutil.which("llama-server")),
    reason="opt-in: set TOKENWEIR_TEST_GGUF and TOKENWEIR_TEST_SMALLER_GGUF to two chat models, "
    "with llama-server on PATH",
)
WORDS = (
    "dog apple France red horse banana Japan blue tiger cherry Brazil green rabbit mango Egypt "
    "yellow sheep grape Canada purple whale peach India pink eagle pear Kenya brown mouse melon "
    "Spain black zebra plum Norway white camel lemon Peru grey"
).split()
QUESTIONS = {
    "sorting": [f"Is {word} an animal, a fruit, a country or a colour?" for word in WORDS],
    "adding": [f"{first} + {second} =" for first in range(2, 10) for second in range(1, 6)],
    "copying": [f'Write "{word}" and nothing else.' for word in WORDS],
    "capitalised": [f'Write "{word.title()}" and nothing else.' for word in WORDS],
}
RULES = {
    "sorting": "Answer with one word.",
    "adding": "Answer with only the number.",
    "copying": "Copy the word exactly.",
    "capitalised": "Copy the word exactly.",
}
MIN_AGREEMENT = 0.8  # so that a few dozen samples can settle it


@pytest.fixture(scope="module")
def llama_urls():
    with contextlib.ExitStack() as servers:
        urls = {}
        for name, path in MODELS.items():
            port = free_port()
            urls[name] = f"http://127.0.0.1:{port}"
            command = ["llama-server", "-m", path, "--host", "127.0.0.1", "--port", port]
            command += ["--offline", "-c", 512, "-np", 1, "--temp", 0]
            ready = f"{urls[name]}/health"
            servers.enter_context(running(command, ready, stderr=subprocess.DEVNULL))
        yield urls


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", QUESTIONS)
async def test_a_trial_counts_what_two_real_models_said(
    start_proxy, vendor, llama_urls, capsys, name
):
    """Reports the agreement, and sets no floor for it."""
    said = {}

    async def route(_, body):
        url = f"{llama_urls[body['model']]}/v1/chat/completions"
        async with (
            aiohttp.ClientSession(raise_for_status=True) as http,
            http.post(url, json=body) as response,
        ):
            reply = await response.json()
        choice, answers = reply["choices"][0], said.setdefault(body["messages"][-1]["content"], {})
        answers.setdefault(body["model"], (choice["message"]["content"], choice["finish_reason"]))
        return web.json_response(reply | {"model": body["model"]})

    random.seed(0)
    vendor.answer, moved = route, 0
    trial = TRIAL | {"min_agreement": MIN_AGREEMENT}
    proxy = await start_proxy(
        {"vendor": "llama.cpp"}, apps={"default": {"policies": {"trial": trial}}}
    )
    async with proxy.sdk() as sdk:
        for question in QUESTIONS[name]:
            has_moved = any(task.state == "moved" for task in tasks_of(proxy))
            # Four tokens are at most four words, which are compared by value and need no judge.
            reply = await sdk.chat.completions.create(
                model="strong", messages=[system(RULES[name]), user(question)], max_tokens=4
            )
            await proxy.settle()
            assert reply.model == ("cheap" if has_moved else "strong")
            assert reply.choices[0].message.content == said[question][reply.model][0]
            moved += has_moved
            if moved == 3 or any(task.state == "rejected" for task in tasks_of(proxy)):
                break

    [task] = tasks_of(proxy)
    total, own = task.evidence.total, task.own_agreement
    pairs = [(each["strong"], each["cheap"]) for each in said.values() if len(each) == 2]
    with capsys.disabled():
        print("", *(f"{one[0]!r:24} {other[0]!r}" for one, other in pairs), sep="\n")
        print(
            f"{name}: {total.agreed} of {total.samples} agreed, and the larger model with itself "
            f"on {own.agreed} of {own.samples}. The task is {task.state}, and the smaller model "
            f"answered {moved} of {len(said)} requests."
        )
    agreed = sum((a.split(), a_end) == (b.split(), b_end) for (a, a_end), (b, b_end) in pairs)
    assert pairs
    assert (total.agreed, total.samples) == (agreed, len(pairs))
    assert task.trial_cost == sum(each.cost for each in proxy.entries if each.kind == "trial") > 0
    assert not any(entry.is_estimated for entry in proxy.entries)
