"""One request and one reply, in the form of each API that reports usage."""

import json

from tests.support.messages import user

PATHS = ["chat/completions", "responses", "messages"]
IMAGE = "QUJD" * 250_000


def body_for(path, text="Why is the sky blue?", cap=None, image=None, **fields):
    content = text
    if image:
        url = f"data:image/png;base64,{image}"
        source = {"type": "base64", "media_type": "image/png", "data": image}
        content = {
            "responses": [
                {"type": "input_text", "text": text},
                {"type": "input_image", "image_url": url},
            ],
            "messages": [{"type": "text", "text": text}, {"type": "image", "source": source}],
        }.get(
            path, [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": url}}]
        )
    if path == "responses":
        body = {"input": [user(content)], "max_output_tokens": cap}
    elif path in ("completions", "embeddings"):
        body = {"prompt" if path == "completions" else "input": text, "max_tokens": cap}
    else:
        body = {"messages": [user(content)], "max_tokens": cap}
    return {"model": "strong", **{n: v for n, v in body.items() if v is not None}, **fields}


def sse(*events):
    return b"".join(f"data: {json.dumps(e) if e != '[DONE]' else e}\n\n".encode() for e in events)


def usage_for(path, input, output):
    if path in ("responses", "messages"):
        return {"input_tokens": input, "output_tokens": output}
    return {"prompt_tokens": input, "completion_tokens": output}


def whole_reply(path, text, input=1000, output=50):
    usage = {"usage": usage_for(path, input, output)}
    if path == "responses":
        message = {"type": "message", "content": [{"type": "output_text", "text": text}]}
        return {"status": "completed", "error": None, "output": [message], **usage}
    if path == "messages":
        return {"type": "message", "content": [{"type": "text", "text": text}], **usage}
    choice = {"index": 0, "message": {"content": text}, "finish_reason": "stop"}
    return {"choices": [choice], **usage}


def stream_parts(path, text, input=1000, output=50):
    """What opens the stream, its text, what ends the text, and the events with the usage."""
    if path == "responses":
        completed = {
            "type": "response.completed",
            "response": whole_reply(path, text, input, output),
        }
        return (
            sse({"type": "response.created", "response": {"id": "resp_1", "error": None}}),
            sse({"type": "response.output_text.delta", "delta": text}),
            sse({"type": "response.output_text.done", "text": text}),
            sse(completed),
        )
    if path == "messages":
        start = {"id": "msg_1", "model": "strong", "usage": usage_for(path, input, 1)}
        end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
        return (
            sse({"type": "message_start", "message": start}),
            sse({"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}}),
            sse({"type": "content_block_stop", "index": 0}),
            sse(end | {"usage": {"output_tokens": output}}, {"type": "message_stop"}),
        )
    return (
        sse({"choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]}),
        sse({"choices": [{"index": 0, "delta": {"content": text}}]}),
        sse({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}),
        sse({"choices": [], "usage": usage_for(path, input, output)}, "[DONE]"),
    )
