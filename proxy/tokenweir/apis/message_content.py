"""Builds a `Message` from a message's content: its text, attachments, size and digest."""

import hashlib
from collections.abc import Collection
from typing import Any

from tokenweir.apis.cache_markers import HAS_MARKER, MARKER_FIELDS, THINKING_PARTS, lifetime_in
from tokenweir.apis.raw_json import encode
from tokenweir.apis.value_size import size_of
from tokenweir_policies.core.conversation import (
    END,
    Message,
    Role,
    ToolCall,
)
from tokenweir_policies.core.tokens import count_tokens

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
MESSAGE_OVERHEAD_TOKENS = 4
_ATTACHMENT_TOKENS = 800


def build_message(
    raw: bytes,
    wire_role: str,
    content: Any,
    *,
    attachments: Collection[Any] = (),
    calls: tuple[ToolCall, ...] = (),
    call_id: str = "",
    name: str = "",
    has_reasoning: bool = False,
    is_signed: bool = False,
) -> Message:
    text, attached = read_content(content)
    attached += attachments
    counted_text = text + "".join(f" {call.name} {call.arguments}" for call in calls)
    identity = encode((wire_role, text, calls, call_id, attached))
    has_marker = HAS_MARKER.search(raw)
    return Message(
        raw,
        ROLES.get(wire_role, "system"),  # an unknown role is kept verbatim, as instructions are
        text,
        count_tokens(counted_text)
        + MESSAGE_OVERHEAD_TOKENS
        + sum(map(_attachment_tokens, attached)),
        hashlib.sha256(identity).digest()[:16],
        calls,
        call_id,
        name,
        has_attachment=bool(attached),
        marks=(END,) if has_marker else (),
        lifetime=lifetime_in(raw) if has_marker else "",
        has_reasoning=has_reasoning,
        is_signed=is_signed,
    )


def _attachment_tokens(part: Any) -> int:
    """A part that is not plain text may still be full of it, as a shell's output is."""
    return max(_ATTACHMENT_TOKENS, size_of(part).text_tokens)


def read_content(content: Any) -> tuple[str, list[Any]]:
    """The text, and the parts that are not text."""
    if content is None or isinstance(content, str):
        return content or "", []
    texts, attachments = [], []
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            attachments.append(part)
        elif isinstance(part.get("text"), str) and isinstance(content, list):
            texts.append(part["text"])
        elif part.get("type") not in THINKING_PARTS:
            attachments.append({key: part[key] for key in part if key not in MARKER_FIELDS})
    return "\n".join(texts), attachments
