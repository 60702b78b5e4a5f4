"""Synthetic conversations."""

import json
import random

WORDS = (
    "garden window river market yellow travel dinner letter winter forest engine pocket silver "
    "candle bridge orange pencil island button castle mirror valley ticket basket rocket"
).split()


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def calling(name, arguments=None, id="call_1", **fields):
    function = {"name": name, "arguments": json.dumps(arguments or {})}
    return assistant(
        None, tool_calls=[{"id": id, "type": "function", "function": function}], **fields
    )


def result(content, id="call_1"):
    text = content if isinstance(content, str) else json.dumps(content, indent=2)
    return {"role": "tool", "tool_call_id": id, "content": text}


def tool(name):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}


def prose(seed, words=100):
    """Text with no question and no fact in it, about one token a word."""
    return " ".join(random.Random(str(seed)).choices(WORDS, k=words)) + "."


def chat(turns, words=100, seed=0):
    messages = [system("You are a helpful assistant.")]
    for turn in range(turns):
        messages += [user(prose((seed, turn), words)), assistant(prose((turn, seed, "a"), words))]
    return messages


def orders(count=8):
    return [
        {"order_id": f"A{1000 + n}", "status": "shipped", "total": 10.5 + n} for n in range(count)
    ]


def requests_of(messages):
    """What a client sends on each turn of a conversation."""
    return [messages[:at] for at, m in enumerate(messages) if m["role"] == "assistant" and at]


def text_of(messages):
    def content(message):
        parts = message.get("content") or ""
        return parts if isinstance(parts, str) else "".join(p.get("text", "") for p in parts)

    calls = [c["function"]["arguments"] for m in messages for c in m.get("tool_calls") or []]
    return "\n".join([*map(content, messages), *calls])


def assert_valid(messages):
    """What strict vendors and chat templates demand of a conversation."""
    waiting, last = [], None
    for message in messages:
        role = message["role"]
        if role == "tool":
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting, "a tool call has no result"
            assert role == "system" or role != last, "roles do not alternate"
            waiting = [call["id"] for call in message.get("tool_calls") or []]
        last = last if role == "system" else role
    assert not waiting
