"""A pretend model, behind all three APIs, that asks for an old sentence when it cannot see it."""

import json

from aiohttp import web

from tests.support.messages import assistant, prose, system, user
from tests.support.model import ARGUMENTS, as_anthropic, message_of, response_of, send_events
from tests.support.vendor import DONE, completion, event, open_stream

RECALL = "recall_earlier_turns"
NEEDED = "The spare key is under the blue flowerpot."
QUESTION = "How do I get in?"
FIRST_WORDS, ANSWER = "Let me look. ", "Lift the blue flowerpot."
# Input, of which cached, and output. The calls differ, so that twice either is not their sum.
ASKING_USAGE, ANSWERING_USAGE = (700, 100, 9), (3000, 200, 40)


def long_conversation(turns=15):
    messages = [system("You are a helpful assistant.")]
    for turn in range(turns):
        said = f"{prose(turn, 150)} {NEEDED if turn == 3 else ''} {prose((turn, 'b'), 150)}"
        messages += [user(prose((turn, "u"), 8)), assistant(said)]
    return messages


class RecallingModel:
    """Where the app offers `weather`, it calls that in place of answering, and beside a recall."""

    def __init__(self, speaks_first=False):
        self.speaks_first, self.calls = speaks_first, 0

    async def __call__(self, request, _):
        apis = {"completions": _as_chat, "responses": _as_responses, "messages": _as_anthropic}
        body = await request.json()
        self.calls += 1
        write = apis[request.path.rpartition("/")[2]]
        return await write(request, body, self.calls, *self._decide(body))

    def _decide(self, body):
        """Its text, its tool calls as names and arguments, and its usage."""
        said = json.dumps(body.get("messages") or body["input"])
        offered = [tool.get("function", tool)["name"] for tool in body.get("tools", ())]
        if QUESTION not in said:
            return "They spoke about gardens and travel.", [], ANSWERING_USAGE
        has_weather = "weather" in offered
        if NEEDED in said:
            reply = ("", [("weather", ARGUMENTS)]) if has_weather else (ANSWER, [])
            return *reply, ANSWERING_USAGE
        if RECALL not in offered:
            return "I do not know.", [], ASKING_USAGE
        guesses = [("weather", '{"city": "Guessed"}')] if has_weather else []
        return FIRST_WORDS if self.speaks_first else "", [*guesses, (RECALL, "{}")], ASKING_USAGE


def _pieces(text):
    return [text[at : at + 5] for at in range(0, len(text), 5)]


async def _as_chat(request, body, number, text, calls, tokens):
    read, cached, written = tokens
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    usage["prompt_tokens_details"] = {"cached_tokens": cached}
    head, finish = {"id": f"chatcmpl-{number}"}, "tool_calls" if calls else "stop"
    calls = [
        {"id": f"call_{number}_{at}", "type": "function", "function": {"name": n, "arguments": a}}
        for at, (n, a) in enumerate(calls)
    ]
    if not body.get("stream"):
        called = {"tool_calls": calls} if calls else {}
        return web.json_response(completion(text or None, usage, finish, **called) | head)
    deltas = [{"role": "assistant", "content": ""}, *({"content": p} for p in _pieces(text))]
    for index, call in enumerate(calls):
        begun = call | {"function": call["function"] | {"arguments": ""}}
        rest = [{"function": {"arguments": p}} for p in _pieces(call["function"]["arguments"])]
        deltas += [{"tool_calls": [part | {"index": index}]} for part in (begun, *rest)]
    response = await open_stream(request)
    for delta in deltas:
        choice = {"index": 0, "delta": delta, "finish_reason": None}
        await response.write(event(choices=[choice], **head))
    await response.write(event(finish=finish, **head))
    if body.get("stream_options", {}).get("include_usage"):
        await response.write(event(choices=[], usage=usage, **head))
    await response.write(DONE)
    return response


async def _as_responses(request, body, number, text, calls, tokens):
    read, cached, written = tokens
    response = response_of(text, id=f"resp_{number}", tools=body.get("tools", []))
    response["usage"] |= {"input_tokens": read, "output_tokens": written}
    response["usage"]["total_tokens"] = read + written
    response["usage"]["input_tokens_details"]["cached_tokens"] = cached
    items = [response["output"][0] | {"id": f"msg_{number}"}] if text else []
    for at, (name, arguments) in enumerate(calls):
        ids = {"id": f"fc_{number}_{at}", "call_id": f"call_{number}_{at}"}
        items.append(response_of(tool=name)["output"][0] | ids | {"arguments": arguments})
    response["output"] = items
    if not body.get("stream"):
        return web.json_response(response)
    events = enumerate(_response_events(response))
    return await send_events(request, (each | {"sequence_number": at} for at, each in events))


def _response_events(response):
    begun = response | {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": begun}
    yield {"type": "response.in_progress", "response": begun}
    for index, item in enumerate(response["output"]):
        at, is_text = {"output_index": index}, item["type"] == "message"
        empty = {"status": "in_progress"} | ({"content": []} if is_text else {"arguments": ""})
        yield {"type": "response.output_item.added", "item": item | empty, **at}
        for kind, fields in _text_events(item) if is_text else _call_events(item):
            yield {"type": f"response.{kind}", "item_id": item["id"], **at, **fields}
        yield {"type": "response.output_item.done", "item": item, **at}
    yield {"type": "response.completed", "response": response}


def _text_events(item):
    [part], at = item["content"], {"content_index": 0}
    yield "content_part.added", {"part": part | {"text": ""}, **at}
    for piece in _pieces(part["text"]):
        yield "output_text.delta", {"delta": piece, "logprobs": [], **at}
    yield "output_text.done", {"text": part["text"], "logprobs": [], **at}
    yield "content_part.done", {"part": part, **at}


def _call_events(item):
    for piece in _pieces(item["arguments"]):
        yield "function_call_arguments.delta", {"delta": piece}
    yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}


async def _as_anthropic(request, body, number, text, calls, tokens):
    read, cached, written = tokens
    blocks = [{"type": "text", "text": text}] if text else []
    blocks += [
        {"type": "tool_use", "id": f"toolu_{number}_{at}", "name": n, "input": json.loads(a)}
        for at, (n, a) in enumerate(calls)
    ]
    message = message_of(*blocks, stop="tool_use" if calls else "end_turn")
    usage = {"input_tokens": read - cached, "cache_read_input_tokens": cached}
    message |= {"id": f"msg_{number}", "usage": usage | {"output_tokens": written}}
    return await as_anthropic(request, body, message)
