"""A vendor's bill for a Chat request, worked out from its JSON and not by our cost model."""

import functools
import json

from tokenweir_policies.core.costs import Usage
from tokenweir_policies.core.tokens import count_tokens

MIN_TOKENS, LOOKBACK, MAX_MARKERS = 1024, 20, 4
tokens_in = functools.lru_cache(50_000)(count_tokens)


def blocks_of(body):
    """For each block: the prefix's identity and tokens, its marker, and if it ends a message."""
    tools = body.get("tools") or []
    text = json.dumps([each["function"] for each in tools], separators=(",", ":")) if tools else ""
    prefix, tokens = hash((body["model"], text)), tokens_in(text)
    yield prefix, tokens, tools[-1].get("cache_control") if tools else None, False
    for message in body["messages"]:
        content, tokens = message.get("content") or "", tokens + 4
        parts = [{"text": content}] if isinstance(content, str) else content
        calls = [each["function"] for each in message.get("tool_calls") or []]
        for part in parts:
            text = part.get("text", "")
            if part is parts[-1]:
                text += "".join(f" {call['name']} {call['arguments']}" for call in calls)
            prefix, tokens = hash((prefix, message["role"], text)), tokens + tokens_in(text)
            marker = part.get("cache_control")
            if message["role"] != "assistant":
                marker = marker or part.get("prompt_cache_breakpoint")
            yield prefix, tokens, marker, part is parts[-1]


class CachingVendor:
    """`kind` is none, automatic, breakpoints or markers. With `seconds` at 0 it never hits."""

    def __init__(self, kind, seconds):
        self.kind, self.seconds, self._kept = kind, seconds, {}

    def usage(self, body, now, output):
        blocks = list(blocks_of(body))
        marked = [at for at, block in enumerate(blocks) if block[2]]
        assert len(marked) <= MAX_MARKERS
        stored = searched = marked if self.kind != "none" else []
        if self.kind == "markers":
            searched = [at - back for at in marked for back in range(min(at, LOOKBACK) + 1)]
        elif self.kind != "none" and "prompt_cache_options" not in body:
            stored = searched = marked + [at for at, block in enumerate(blocks) if block[3]]
        hits = [blocks[at][1] for at in searched if self._kept.get(blocks[at][0], 0) > now]
        stored = [blocks[at] for at in stored if blocks[at][1] >= MIN_TOKENS]
        for prefix, _, marker, _ in stored:
            self._kept[prefix] = now + (3600 if (marker or {}).get("ttl") else self.seconds)
        cached = max(hits, default=0)
        written = max([cached, *(block[1] for block in stored)]) - cached
        return Usage(blocks[-1][1], cached, written, output)
