"""Chat messages as Anthropic's content blocks."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec import Raw

from tokenweir.apis.chat.requests import read_calls
from tokenweir.apis.message_content import ROLES
from tokenweir.apis.raw_json import JSON_ERRORS, encode, split_object
from tokenweir.apis.translate.markers import Block, mark_last, marker_of, unmarked
from tokenweir.apis.values import parse
from tokenweir.http.errors import bad_request
from tokenweir_policies.core.conversation import as_system_text
from tokenweir_policies.core.memo import Memo

_NOT_IN_AN_ID = re.compile(r"[^\w-]", re.ASCII)
_THINKING = ("thinking", "redacted_thinking")
# How each kind of file begins, in base64. Apps often give every image one label, and Anthropic
# refuses a wrong one.
_MEDIA_TYPES = {
    "iVBOR": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "UklGR": "image/webp",
    "JVBER": "application/pdf",
}
_EMPTY_TURN: Block = {"type": "text", "text": "(empty message)"}


class _Message(NamedTuple):
    role: str
    blocks: list[Block]
    """Shared between requests, so never changed in place."""
    thinking: list[Block]
    digest: bytes
    """Covers neither markers nor thinking."""
    spare_marker: Block
    """The marker of a message that has no block to carry it."""


@dataclass(slots=True)
class Turn:
    """Consecutive messages of one role."""

    role: str
    blocks: list[Block] = field(default_factory=list)
    thinking: list[Block] = field(default_factory=list)
    digest: bytearray = field(default_factory=bytearray)
    call_id: str | None = None
    """Of its first tool call, as the vendor gave it."""


_translated = Memo[bytes, _Message](64 * 2**20, lambda raw, _: 3 * len(raw) + 1000)


def translate_messages(
    raws: Sequence[Raw], *, takes_later_system: bool
) -> tuple[list[Block], list[Turn]]:
    """Returns the leading system blocks, and the turns after them."""
    turns = [Turn("system")]
    uses = Counter[str]()
    for raw in map(bytes, raws):
        message = _translated.get(raw) or _translated.put(raw, _translate(parse(raw)))
        if not message.blocks and message.role == "user" != turns[-1].role:
            # Anthropic refuses empty text, and without this turn it would continue its last reply.
            message = message._replace(blocks=[_EMPTY_TURN])
        if message.blocks or message.thinking:
            if turns[-1].role != message.role:
                turns.append(Turn(message.role))
            turn = turns[-1]
            turn.blocks += [_with_unique_id(block, uses) for block in message.blocks]
            turn.digest += message.digest
            turn.thinking += message.thinking
            if message.role == "assistant":
                ids = (block["id"] for block in message.blocks if block["type"] == "tool_use")
                turn.call_id = turn.call_id or next(ids, None)
        if message.spare_marker:
            mark_last(turns[-1].blocks, message.spare_marker)
    if len(turns) == 1:  # only instructions, and Anthropic needs a turn
        turns.insert(0, Turn("system"))
    system, *rest = turns
    if rest[-1].role == "assistant":
        _trim_prefill(rest[-1].blocks)
    if any(turn.role == "system" for turn in rest):
        rest = _place_system_turns(rest, takes_later_system)
    return system.blocks, rest


def _trim_prefill(blocks: list[Block]) -> None:
    """Anthropic refuses to continue a reply that ends in whitespace."""
    if blocks and blocks[-1]["type"] == "text":
        blocks[-1] = blocks[-1] | {"text": blocks[-1]["text"].rstrip()}


def _place_system_turns(turns: list[Turn], takes_later_system: bool) -> list[Turn]:
    """Moving one to the top would change the whole prefix, so it stays, if need be as user text."""
    placed: list[Turn] = []
    roles = [None, *(turn.role for turn in turns), "assistant"]
    for before, turn, after in zip(roles, turns, roles[2:], strict=False):
        is_allowed = takes_later_system and (before, after) == ("user", "assistant")
        if turn.role == "system" and not is_allowed:
            turn.role, turn.blocks = "user", list(map(as_system_block, turn.blocks))
        if placed and placed[-1].role == turn.role:
            placed[-1].blocks += turn.blocks
            placed[-1].digest += turn.digest
        else:
            placed.append(turn)
    for turn in placed:  # results must open their turn
        turn.blocks.sort(key=lambda block: block["type"] != "tool_result")
    return placed


def as_system_block(block: Block) -> Block:
    if block["type"] != "text":
        return block
    return block | {"text": as_system_text(block["text"])}


def _with_unique_id(block: Block, uses: Counter[str]) -> Block:
    """Clients reuse call ids, and Anthropic refuses that."""
    if block["type"] not in ("tool_use", "tool_result"):
        return block
    name = "id" if block["type"] == "tool_use" else "tool_use_id"
    uses[block[name]] += name == "id"
    return block | {name: f"{block[name]}_{count}"} if (count := uses[block[name]]) > 1 else block


def _translate(message: dict[str, Any]) -> _Message:
    role, content = ROLES.get(message["role"]), message.get("content") or []
    if role is None or message.get("audio"):
        raise bad_request("Anthropic takes no audio, and only the usual roles.", "messages")
    blocks: list[Block] = []
    thinking = [dict(each) for each in message.get("thinking_blocks") or ()]
    marker = marker_of(message)
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        if (block := _block(part))["type"] in _THINKING:
            thinking.append(block)
        elif block.get("text", "kept").strip():
            blocks.append(block)
        else:
            marker = marker or marker_of(block)
    if role == "tool":
        named = message.get("tool_call_id") or message["name"]
        marker = marker or next(filter(None, map(marker_of, reversed(blocks))), {})
        result = {"type": "tool_result", "tool_use_id": call_id_of(named)}
        role, blocks = "user", [result | {"content": list(map(unmarked, blocks))}]
    elif role == "user" and blocks and message.get("name"):
        blocks.insert(0, {"type": "text", "text": f"{message['name']}:"})
    elif role == "assistant":
        given = message.get("tool_calls") or [{}]
        for call, each in zip(read_calls(message), given, strict=False):
            use = {"type": "tool_use", "id": call_id_of(call.id), "name": call.name}
            blocks.append(use | {"input": _input(call.arguments)} | marker_of(each))
    digest = hashlib.sha256(encode((role, list(map(unmarked, blocks))))).digest()[:16]
    mark_last(blocks, marker)
    return _Message(
        role, blocks, thinking if role == "assistant" else [], digest, {} if blocks else marker
    )


def _block(part: dict[str, Any]) -> Block:
    kind, marker = part["type"], marker_of(part)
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
    stated = head[5:].partition(";")[0]
    if stated.startswith("text/"):
        return {"type": "text", "media_type": "text/plain", "data": base64.b64decode(data).decode()}
    found = (kind for start, kind in _MEDIA_TYPES.items() if data.startswith(start))
    return {"type": "base64", "media_type": next(found, stated), "data": data}


def call_id_of(given: str) -> str:
    return _NOT_IN_AN_ID.sub("_", given)


def _input(arguments: str) -> Raw | Block:
    try:
        split_object(raw := arguments.encode() or b"{}")
    except JSON_ERRORS:
        return {"arguments": arguments}  # an earlier reply was cut off or malformed
    return Raw(raw)
