"""A pretend model behind all three APIs, written from their SDKs' types and not from our code."""

import json

import anthropic.types
from aiohttp import web
from anthropic.types.message_create_params import (
    MessageCreateParamsNonStreaming,
    MessageCreateParamsStreaming,
)
from pydantic import ConfigDict, TypeAdapter

from tests.support.vendor import DONE, USAGE, completion, event, open_stream, respond

ARGUMENTS = '{"city": "Oslo"}'


def decide(body, wants_json):
    """A text, or the name of a tool to call with `ARGUMENTS`."""
    said = json.dumps(body.get("messages") or body.get("input"))
    if "sunny" in said:
        return "The tool said sunny.", None
    if tools := body.get("tools"):
        return None, tools[0].get("function", tools[0])["name"]
    if "Garble" in said:
        return "I would rather not.", None
    return ARGUMENTS if wants_json else "It is in Oslo.", None


async def send_events(request, events):
    response = await open_stream(request)
    for each in events:
        await response.write(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n".encode())
    return response


async def as_chat(request, body):
    text, tool = decide(body, body.get("response_format", {}).get("type", "text") != "text")
    if not tool:
        return await respond(request, body, text)
    call = {"id": "call_1", "type": "function", "function": {"name": tool, "arguments": ARGUMENTS}}
    if not body.get("stream"):
        return web.json_response(completion(None, finish="tool_calls", tool_calls=[call]))
    response = await open_stream(request)
    delta = {"role": "assistant", "tool_calls": [call | {"index": 0}]}
    await response.write(event(choices=[{"index": 0, "delta": delta, "finish_reason": None}]))
    await response.write(event(finish="tool_calls") + event(choices=[], usage=USAGE) + DONE)
    return response


def response_of(text=None, tool=None, **fields):
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}
    if tool:
        item = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": tool}
        item["arguments"] = ARGUMENTS
    usage = {"input_tokens": 1000, "output_tokens": 50, "total_tokens": 1050}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "strong", "tools": []}
    return (
        head
        | {"status": "completed", "output": [item | {"status": "completed"}], "usage": usage}
        | fields
    )


def response_events(response):
    [item], at = response["output"], {"output_index": 0}
    yield {"type": "response.created", "response": response | {"output": [], "usage": None}}
    yield {"type": "response.output_item.added", "item": item | {"content": []}, **at}
    for part in item.get("content", ()):
        within = {"item_id": item["id"], "content_index": 0, **at}
        yield {"type": "response.content_part.added", "part": part | {"text": ""}, **within}
        yield {
            "type": "response.output_text.delta",
            "delta": part["text"],
            "logprobs": [],
            **within,
        }
    yield {"type": "response.output_item.done", "item": item, **at}
    yield {"type": "response.completed", "response": response}


async def as_responses(request, body):
    if "_tw0" in json.dumps(body):
        return web.json_response({"error": {"message": "No such item."}}, status=404)
    wants_json = body.get("text", {}).get("format", {}).get("type", "text") != "text"
    response = response_of(*decide(body, wants_json))
    if body.get("stream"):
        return await send_events(request, response_events(response))
    return web.json_response(response)


_ANTHROPIC_REQUEST = TypeAdapter(
    MessageCreateParamsNonStreaming | MessageCreateParamsStreaming,
    config=ConfigDict(extra="forbid"),
)
_ANTHROPIC_EVENT = TypeAdapter(anthropic.types.RawMessageStreamEvent)


def _walk(value):
    """pydantic checks an iterable only as it is read."""
    if isinstance(value, dict):
        value = value.values()
    if hasattr(value, "__iter__") and not isinstance(value, str):
        for each in value:
            _walk(each)


def message_of(*blocks, stop="end_turn"):
    usage = {"input_tokens": 100, "cache_read_input_tokens": 800, "output_tokens": 50}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-test"}
    message = head | {"content": list(blocks), "stop_reason": stop}
    message["usage"] = usage | {"cache_creation_input_tokens": 100}
    anthropic.types.Message.model_validate(message)
    return message


def message_events(message):
    begun = message | {"content": [], "usage": message["usage"] | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": begun | {"stop_reason": None}}]
    for index, block in enumerate(message["content"]):
        texts = {name: block[name] for name in ("text", "thinking", "signature") if name in block}
        deltas = [{"type": f"{name}_delta", name: text} for name, text in texts.items()]
        empty = dict.fromkeys(texts, "")
        if "input" in block:
            text, empty = json.dumps(block["input"]) if block["input"] else "", {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in (text[:3], text[3:])]
        events.append(
            {"type": "content_block_start", "index": index, "content_block": block | empty}
        )
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"delta": {"stop_reason": message["stop_reason"]}}
    usage = {"output_tokens": message["usage"]["output_tokens"], "input_tokens": None}
    events.append({"type": "message_delta", "usage": usage, **ending})
    events.append({"type": "message_stop"})
    for each in events:
        _ANTHROPIC_EVENT.validate_python(each)
    return [events[0], {"type": "ping"}, *events[1:]]


async def as_anthropic(request, body, message=None):
    _walk(_ANTHROPIC_REQUEST.validate_python(body))
    wants_json = "format" in body.get("output_config", {}) or "JSON" in str(body.get("system"))
    text, tool = decide(body, wants_json)
    call = {"type": "tool_use", "id": "toolu_1", "name": tool, "input": json.loads(ARGUMENTS)}
    message = message or (
        message_of(call, stop="tool_use") if tool else message_of({"type": "text", "text": text})
    )
    if body.get("stream"):
        return await send_events(request, message_events(message))
    return web.json_response(message)


async def answer(request, _):
    apis = {"completions": as_chat, "responses": as_responses, "messages": as_anthropic}
    return await apis[request.path.rpartition("/")[2]](request, await request.json())
