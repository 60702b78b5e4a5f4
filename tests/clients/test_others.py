"""Node's clients and the JDK's, each in a process of its own."""

import json
import re
from pathlib import Path

import pytest

from tests.support.clients import output_of
from tests.support.messages import prose, system, tool, user
from tests.support.processes import program

HERE = Path(__file__).parent


@pytest.fixture
def java():
    program("javac", "default-jdk-headless")
    return program("java", "default-jdk-headless")


@pytest.mark.parametrize(
    ("api", "model"), [("chat", "strong"), ("chat", "claude-test"), ("responses", "strong")]
)
@pytest.mark.parametrize("client", ["openai", "vercel"])
async def test_a_node_client(node, base_url, steps, client, api, model):
    output = await output_of(
        node, HERE / "node/clients.mjs", client, base_url, api, model, json.dumps(steps)
    )
    assert list(map(tuple, json.loads(output))) == steps


async def test_the_jdk_with_its_h2c_upgrade_and_chunked_bodies(java, base_url):
    as_json = {"response_format": {"type": "json_object"}}
    cases = [
        ("Where is it?", {}, "It is in Oslo."),
        ("Where is it?", {"stream": True}, "It is in Oslo."),
        ("Where is it?", {"tools": [tool("weather")]}, "weather"),
        ("Which city?", as_json, "Oslo"),
        ("hello", {}, "Canned."),
        ("hello", {"stream": True}, "Canned."),
        ("hello", {"tools": [tool("weather")]}, "Canned."),
        ("Garble.", as_json, "Nowhere"),
    ]
    cases = [case for case in cases for _ in ("chunked", "sized")]
    rules = system(prose(0, 6000))
    bodies = [
        json.dumps({"model": "strong", "messages": [rules, user(q)], **more})
        for q, more, _ in cases
    ]
    lines = (
        await output_of(java, HERE / "Post.java", f"{base_url}/chat/completions", *bodies)
    ).splitlines()
    for line, (*_, expected) in zip(lines, cases, strict=True):
        assert line.startswith("200 ")
        assert expected in line + "".join(re.findall(r'"content": ?"([^"]*)"', line))
