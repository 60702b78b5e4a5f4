"""A loopback vendor that records what it gets, and answers as a test tells it to."""

import asyncio
import itertools
import json
from dataclasses import dataclass

from aiohttp import web

USAGE = {"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050}


@dataclass
class Received:
    method: str
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


def completion(content="Hello.", usage=USAGE, finish="stop", model="strong", **message):
    message = {"role": "assistant", "content": content, **message}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1_800_000_000,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": usage,
    }


def event(content=None, finish=None, **fields):
    delta = {} if content is None else {"content": content}
    chunk = {
        "id": "chatcmpl-1",
        "object": "chat.completion.chunk",
        "created": 1_800_000_000,
        "model": "strong",
        "choices": [{"index": 0, "delta": delta, "finish_reason": finish}],
        **fields,
    }
    return f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n".encode()


def opening(**fields):
    return event(choices=[{"index": 0, "delta": {"role": "assistant"}}], **fields)


DONE = b"data: [DONE]\n\n"


async def open_stream(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    return response


async def respond(request, body, content="Hello.", finish="stop"):
    """Answers as OpenAI does, streamed or not."""
    if not body.get("stream"):
        return web.json_response(completion(content, finish=finish, model=body.get("model")))
    response = await open_stream(request)
    with_usage = (body.get("stream_options") or {}).get("include_usage")
    extra = {"usage": None} if with_usage else {}
    await response.write(opening(**extra))
    for at in range(0, len(content), 3):
        await response.write(event(content[at : at + 3], **extra))
    await response.write(event(finish=finish, **extra))
    if with_usage:
        await response.write(event(choices=[], usage=USAGE))
    await response.write(DONE)
    return response


async def bill_the_cap(request, body):
    """Answers slowly, with as many tokens as it may."""
    await asyncio.sleep(0.05)
    usage = {"prompt_tokens": 10, "completion_tokens": body.get("max_tokens", 5000)}
    return web.json_response(completion(usage=usage, model=body["model"]))


def failing(status, times=None, **headers):
    """An answer that fails so many times, and then works."""
    failures = itertools.count(1)

    async def answer(request, body):
        if times is not None and next(failures) > times:
            return await respond(request, body)
        return web.json_response({"error": {"message": "no"}}, status=status, headers=headers)

    return answer


class Vendor:
    def __init__(self):
        self.received = []
        self.answer = respond

    @property
    def last(self):
        return self.received[-1]

    async def start(self, aiohttp_server, **options):
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self.url = str((await aiohttp_server(app, **options)).make_url("/v1"))
        return self

    async def _handle(self, request):
        received = Received(request.method, request.raw_path, request.headers, await request.read())
        self.received.append(received)
        is_chat = request.path.endswith("chat/completions")
        return await self.answer(request, received.body if is_chat else {})
