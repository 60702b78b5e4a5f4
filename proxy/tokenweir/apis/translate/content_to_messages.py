"""Chat messages as Anthropic's content blocks."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec import Raw

from tokenweir.apis.chat.requests import read_calls
from tokenweir.apis.raw_json import JSON_ERRORS, split_object
from tokenweir.apis.requests import ROLES, parse
from tokenweir.http.errors import bad_request
from tokenweir_policies.core.memo import Memo

Block = dict[str, Any]

_NOT_IN_AN_ID = re.compile(r"[^\w-]", re.ASCII)
_translated = Memo[bytes, tuple[str, list[Block]]](64 * 2**20, lambda raw, _: 3 * len(raw) + 800)


def translate_messages(raws: Sequence[Raw]) -> tuple[list[Block], list[Block]]:
    """Returns the system blocks, collected from every position, and the other messages."""
    system: list[Block] = []
    turns: list[Block] = []
    uses = Counter[str]()
    for raw in map(bytes, raws):
        role, blocks = _translated.get(raw) or _translated.put(raw, _translate(parse(raw)))
        if role == "system":
            system += blocks
        elif blocks:
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += [_with_unique_id(block, uses) for block in blocks]
    return system, turns


def _with_unique_id(block: Block, uses: Counter[str]) -> Block:
    """Clients reuse call ids, and Anthropic refuses that."""
    if block["type"] not in ("tool_use", "tool_result"):
        return block
    name = "id" if block["type"] == "tool_use" else "tool_use_id"
    uses[block[name]] += name == "id"
    return block | {name: f"{block[name]}_{count}"} if (count := uses[block[name]]) > 1 else block


def _translate(message: dict[str, Any]) -> tuple[str, list[Block]]:
    role, content = ROLES.get(message["role"]), message.get("content") or []
    if role is None or message.get("audio"):
        raise bad_request("Anthropic takes no audio, and only the usual roles.", "messages")
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    blocks = [block for block in map(_block, parts) if block.get("text", "kept").strip()]
    if role == "tool":
        named = message.get("tool_call_id") or message["name"]
        marks = [block.pop("cache_control") for block in blocks if "cache_control" in block]
        result = {"type": "tool_result", "tool_use_id": _id(named), "content": blocks}
        return "user", [result | {"cache_control": marks[-1]} if marks else result]
    if role == "assistant":
        thinking = message.get("thinking_blocks") or []
        blocks[:0] = [{key: each[key] for key in each if key != "index"} for each in thinking]
        blocks += [
            {
                "type": "tool_use",
                "id": _id(call.id),
                "name": call.name,
                "input": _input(call.arguments),
            }
            for call in read_calls(message)
        ]
    return role, blocks


def _block(part: dict[str, Any]) -> Block:
    kind, marker = part["type"], {key: part[key] for key in part if key == "cache_control"}
    if kind in ("text", "refusal"):
        return {"type": "text", "text": part[kind], **marker}
    if kind == "image_url":
        image = part["image_url"]
        url = image if isinstance(image, str) else image["url"]
        return {"type": "image", "source": _source(url), **marker}
    if kind == "file" and (data := part["file"].get("file_data")):
        url = data if data.startswith("data:") else f"data:application/pdf;base64,{data}"
        return {"type": "document", "source": _source(url), **marker}
    if kind in ("thinking", "redacted_thinking", "image", "document"):
        return part
    raise bad_request(f"Anthropic cannot be sent a `{kind}` part like this one.", "messages")


def _source(url: str) -> Block:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    head, _, data = url.partition(",")
    return {"type": "base64", "media_type": head[5:].partition(";")[0], "data": data}


def _id(given: str) -> str:
    return _NOT_IN_AN_ID.sub("_", given)


def _input(arguments: str) -> Raw | Block:
    try:
        split_object(raw := arguments.encode() or b"{}")
    except JSON_ERRORS:
        return {"arguments": arguments}  # an earlier reply was cut off or malformed
    return Raw(raw)
