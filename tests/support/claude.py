"""Chat conversations as Anthropic Messages, and a vendor that bills those with a cache."""

import json

from aiohttp import web

from tests.support.cache_bills import CachingVendor
from tests.support.model import message_events, message_of, send_events

MARKER = {"type": "ephemeral"}


def as_messages(messages, tools=(), **fields):
    """A request body. Results that follow one another share a message, as clients send them."""
    body, turns = {"model": "strong", "max_tokens": 4000, **fields}, []
    for message in messages:
        role, text = message["role"], message.get("content")
        if role == "system":
            body["system"] = text
        elif role == "tool":
            block = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text}
            if turns[-1]["role"] != "user":
                turns.append({"role": "user", "content": []})
            turns[-1]["content"].append(block)
        else:
            blocks = [{"type": "text", "text": text}] if text else []
            for call in message.get("tool_calls") or ():
                name, arguments = call["function"]["name"], call["function"]["arguments"]
                use = {"type": "tool_use", "id": call["id"], "name": name}
                blocks.append(use | {"input": json.loads(arguments)})
            turns.append({"role": role, "content": blocks})
    functions = [each["function"] for each in tools]
    listed = [{"name": each["name"], "input_schema": each["parameters"]} for each in functions]
    return body | {"messages": turns} | ({"tools": listed} if listed else {})


def with_own_marker(body, **marker):
    *earlier, last = body["messages"]
    blocks = [*last["content"][:-1], last["content"][-1] | {"cache_control": MARKER | marker}]
    return body | {"messages": [*earlier, last | {"content": blocks}]}


def _as_parts(content):
    for block in [{"text": content}] if isinstance(content, str) else content:
        read = block.get("text") or block.get("content") or block.get("input") or ""
        yield {"text": str(read)} | {key: block[key] for key in block if key == "cache_control"}


class CachingClaude:
    def __init__(self, clock, seconds=300):
        self._clock, self.cache, self.usages = clock, CachingVendor("markers", seconds), []

    async def answer(self, request, _):
        body = await request.json()
        turns = [{"role": "system", "content": body.get("system", "")}, *body["messages"]]
        messages = [each | {"content": list(_as_parts(each["content"]))} for each in turns]
        output = min(50, body["max_tokens"])
        used = self.cache.usage(
            {"model": body["model"], "messages": messages}, self._clock(), output
        )
        self.usages.append(used)
        message = message_of({"type": "text", "text": "Done."}) | {"model": body["model"]}
        message["usage"] = {
            "input_tokens": used.input - used.cached - used.written,
            "cache_read_input_tokens": used.cached,
            "cache_creation_input_tokens": used.written,
            "output_tokens": output,
        }
        if '"1h"' in json.dumps(body["messages"]):
            lifetimes = {"ephemeral_1h_input_tokens": used.written, "ephemeral_5m_input_tokens": 0}
            message["usage"]["cache_creation"] = lifetimes
        if body.get("stream"):
            return await send_events(request, message_events(message))
        return web.json_response(message)
