"""A vendor whose model reads twenty files, one a round, and then says that it is done.

It streams Messages, Responses and Chat Completions. As Anthropic, it also keeps a prompt cache
and refuses thinking that comes back altered.
"""

import base64
import hashlib
import json
from dataclasses import dataclass, field
from itertools import accumulate

from aiohttp import web

ROUNDS = 20
DONE = "I have read all twenty notes."
OUTPUT_TOKENS = 60
LOOKBACK_BLOCKS = 20
MIN_CACHED_TOKENS = 1024


def note_name(number):
    return f"note-{number:02}.txt"


def note_word(number):
    """Only that note holds it, so a request that has it proves that the tool ran."""
    return f"marigold-{number:02}"


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]
    raw: bytes
    usage: dict = field(default_factory=dict)
    """What the vendor billed."""

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def is_turn(self):
        """A turn of the task, and not a side request such as one for a title."""
        return "/count_tokens" not in self.path and bool(self.raw and tool_names(self.body))


class ScriptedVendor:
    def __init__(self, project):
        self.received, self._project, self._cache = [], project, set()
        self.app = web.Application(client_max_size=2**26, middlewares=[self._record])
        self.app.router.add_post("/v1/messages", self._messages)
        self.app.router.add_post("/v1/messages/count_tokens", self._count_tokens)
        self.app.router.add_post("/v1/responses", self._responses)
        self.app.router.add_post("/v1/chat/completions", self._chat)

    @web.middleware
    async def _record(self, http, handler):
        headers = {name.lower(): value for name, value in http.headers.items()}
        http["request"] = Request(http.method, http.path_qs, headers, await http.read())
        self.received.append(http["request"])
        return await handler(http)

    def _next_call(self, body, finished):
        """The tool and the arguments that read the next note. None once there is no more to do."""
        names, path = tool_names(body), str(self._project / note_name(finished))
        if not names or finished >= ROUNDS:
            return None
        command = {"cmd": f"cat {path}", "login": False}
        readers = {
            "Read": {"file_path": path},
            "read": {"filePath": path},
            "exec_command": command,
            "exec": f"text((await tools.exec_command({json.dumps(command)})).output)",
        }
        for name, arguments in readers.items():
            if name in names:
                return name, arguments
        raise web.HTTPBadRequest(text=f"The script knows none of these tools: {names}")

    async def _count_tokens(self, http):
        return web.json_response({"input_tokens": tokens(http["request"].body)})

    async def _messages(self, http):
        request = http["request"]
        body, number = request.body, len(self.received)
        blocks = [block for _, block in prompt_blocks(body)]
        for block in blocks:
            if block.get("type") == "thinking" and block["signature"] != sign(block["thinking"]):
                error = {"type": "invalid_request_error", "message": "Invalid `signature`"}
                return web.json_response({"type": "error", "error": error}, status=400)
        finished = sum(block.get("type") == "tool_result" for block in blocks)
        call, parts = self._next_call(body, finished), []
        if body.get("thinking", {}).get("type") in ("adaptive", "enabled"):
            thought = f"I have read {finished} notes."
            parts.append(
                (
                    {"type": "thinking", "thinking": "", "signature": ""},
                    {"type": "thinking_delta", "thinking": thought},
                    {"type": "signature_delta", "signature": sign(thought)},
                )
            )
        if call:
            start = {"type": "tool_use", "id": f"toolu_{number:024}", "name": call[0], "input": {}}
            parts.append((start, {"type": "input_json_delta", "partial_json": json.dumps(call[1])}))
        else:
            parts.append(({"type": "text", "text": ""}, {"type": "text_delta", "text": DONE}))

        usage = self._bill_with_cache(body)
        request.usage = usage | {"output_tokens": OUTPUT_TOKENS}
        message = {"id": f"msg_{number:024}", "type": "message", "role": "assistant"}
        message |= {"model": body["model"], "content": [], "stop_reason": None}
        message |= {"stop_sequence": None, "usage": usage | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": message}, {"type": "ping"}]
        for index, (start, *deltas) in enumerate(parts):
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
            events.append({"type": "content_block_stop", "index": index})
        stop = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
        events += [
            {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}},
            {"type": "message_stop"},
        ]
        return await stream(http, events)

    def _bill_with_cache(self, body):
        """Reads the longest cached prefix near a marker, and writes up to each later marker."""
        blocks = prompt_blocks(body)
        bare = without_markers(blocks)
        sizes = list(accumulate(map(tokens, bare)))
        seed = digest([body["model"], body.get("thinking"), body.get("output_config")])
        prefixes = list(accumulate(bare, lambda *pair: digest(pair), initial=seed))[1:]
        markers = {at: block.get("cache_control") for at, (_, block) in enumerate(blocks)}
        markers[len(blocks) - 1] = markers[len(blocks) - 1] or body.get("cache_control")
        markers = {at: it for at, it in markers.items() if it and sizes[at] >= MIN_CACHED_TOKENS}
        near = {at for end in markers for at in range(max(0, end - LOOKBACK_BLOCKS), end + 1)}
        covered = read = max((sizes[at] for at in near if prefixes[at] in self._cache), default=0)
        written = {"5m": 0, "1h": 0}
        for at, marker in markers.items():
            self._cache.add(prefixes[at])
            written[marker.get("ttl", "5m")] += max(0, sizes[at] - covered)
            covered = max(covered, sizes[at])
        return {
            "input_tokens": sizes[-1] - covered + 3,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": covered - read,
            "cache_creation": {f"ephemeral_{ttl}_input_tokens": n for ttl, n in written.items()},
            "service_tier": "standard",
        }

    async def _responses(self, http):
        request = http["request"]
        body, number = request.body, len(self.received)
        finished = sum(item.get("type", "").endswith("_call_output") for item in body["input"])
        thought = {"type": "reasoning", "id": f"rs_{number}", "summary": []}
        thought["encrypted_content"] = sign(f"I have read {finished} notes.")
        match self._next_call(body, finished):
            case name, str(source):
                item = {"type": "custom_tool_call", "id": f"ctc_{number}", "input": source}
                item |= {"call_id": f"call_{number}", "name": name}
            case name, arguments:
                item = {"type": "function_call", "id": f"fc_{number}", "name": name}
                item |= {"call_id": f"call_{number}", "arguments": json.dumps(arguments)}
            case None:
                item = {"type": "message", "id": f"msg_{number}", "role": "assistant"}
                item["content"] = [{"type": "output_text", "text": DONE, "annotations": []}]
        output = [thought, item | {"status": "completed"}]
        request.usage = {
            "input_tokens": tokens(body),
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": OUTPUT_TOKENS,
            "output_tokens_details": {"reasoning_tokens": OUTPUT_TOKENS // 2},
            "total_tokens": tokens(body) + OUTPUT_TOKENS,
        }
        response = {"id": f"resp_{number}", "object": "response", "created_at": 1}
        response |= {"model": body["model"], "status": "in_progress", "output": []}
        events = [{"type": "response.created", "response": response}]
        for index, each in enumerate(output):
            for step in ("added", "done"):
                kind = f"response.output_item.{step}"
                events.append({"type": kind, "output_index": index, "item": each})
        whole = response | {"status": "completed", "output": output, "usage": request.usage}
        events.append({"type": "response.completed", "response": whole})
        return await stream(http, [e | {"sequence_number": n} for n, e in enumerate(events)])

    async def _chat(self, http):
        request = http["request"]
        body, number = request.body, len(self.received)
        finished = sum(message["role"] == "tool" for message in body["messages"])
        delta, reason = {"role": "assistant", "content": DONE}, "stop"
        if call := self._next_call(body, finished):
            function = {"name": call[0], "arguments": json.dumps(call[1])}
            calls = [{"index": 0, "id": f"call_{number}", "type": "function", "function": function}]
            delta, reason = {"role": "assistant", "tool_calls": calls}, "tool_calls"
        request.usage = {
            "prompt_tokens": tokens(body),
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": tokens(body) + OUTPUT_TOKENS,
        }
        head = {"id": f"chatcmpl-{number}", "object": "chat.completion.chunk", "created": 1}
        head["model"] = body["model"]
        chunks = [
            head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
            head | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
            head | {"choices": [], "usage": request.usage},
        ]
        return await stream(http, chunks, last=b"data: [DONE]\n\n")


async def stream(http, events, last=b""):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(http)
    for event in events:
        name = f"event: {event['type']}\n" if "type" in event else ""
        await response.write(f"{name}data: {json.dumps(event)}\n\n".encode())
    await response.write_eof(last)
    return response


def tool_names(body):
    tools = list(body.get("tools") or [])
    for item in body.get("input", []):
        tools += item["tools"] if item.get("type") == "additional_tools" else []
    members = [member for tool in tools for member in tool.get("tools", [tool])]
    return [tool.get("function", tool).get("name") for tool in members]


def prompt_blocks(body):
    """A Messages prompt as pairs of a role and a block, in the order in which it is cached."""
    blocks = [("tools", tool) for tool in body.get("tools", [])]
    for message in [{"role": "system", "content": body.get("system", [])}, *body["messages"]]:
        content = message["content"]
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        blocks += [(message["role"], part) for part in parts]
    return blocks


def without_markers(blocks):
    return [
        (role, {name: value for name, value in block.items() if name != "cache_control"})
        for role, block in blocks
    ]


def tokens(value):
    return len(json.dumps(value)) // 4


def digest(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def sign(thought):
    return base64.b64encode(hashlib.sha512(thought.encode()).digest()).decode()
