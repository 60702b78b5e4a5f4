"""The usage that a vendor with a prompt cache would report."""

from itertools import accumulate

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import END, Conversation, total_tokens
from tokenweir_policies.core.costs import CacheRules, Usage, seconds_of
from tokenweir_policies.core.memo import Memo
from tokenweir_policies.templates.prefixes import tokens_within

# A vendor looks this many messages back from a marker for a cached prefix.
_LOOKBACK = 20


class SimulatedCache:
    """Holds prefixes that end with a message or at a marker, as hashes."""

    def __init__(self, max_bytes: int = 64 * 2**20) -> None:
        self._kept_until = Memo[int, float](max_bytes, lambda *_: 120)

    def input_of(self, context: PolicyContext) -> Usage:
        model = context.models.model_info_of(context.prompt.model)
        asked = seconds_of(context.prompt.lifetime)
        cache = model.cache._replace(lifetime_seconds=max(context.cache_seconds, asked))
        return self.usage(context.prompt, cache, context.now, 0)

    def usage(self, prompt: Conversation, cache: CacheRules, now: float, output: int) -> Usage:
        messages = prompt.sent_messages
        if cache.mode == "none" or prompt.tokens < cache.min_tokens:
            return Usage(prompt.tokens, output=output)
        sizes = list(accumulate([m.tokens for m in messages], initial=prompt.preamble.tokens))
        root = hash((prompt.model, prompt.preamble.digest))
        keys = list(accumulate([m.digest for m in messages], _chained, initial=root))
        ends = list(zip(sizes, keys, strict=True))
        stored, searched = list[tuple[int, int]](), list[tuple[int, int]]()
        for at, offset in _marks(prompt):
            if offset == END:
                stored.append(ends[at + 1])
            else:
                size = sizes[at] + tokens_within(messages[at], offset)
                stored.append((size, hash((keys[at], messages[at].text[:offset]))))
            if cache.mode == "markers":
                searched += ends[max(0, at - _LOOKBACK) : at + 1]
        if _caches_all(prompt, cache):
            # Only a vendor that matches any prefix has an entry for the tools alone.
            searched = ends[int(cache.takes_breakpoints) :]
            stored += searched
        held = (size for size, key in searched + stored if (self._kept_until.get(key) or 0) > now)
        cached, shared = max(held, default=0), sizes[prompt.opening_end]
        top = 0
        for size, key in stored:
            # Of the prefixes already cached, renew only those that other requests share.
            if size >= cache.min_tokens and not shared < size < cached:
                self._kept_until.put(key, now + cache.lifetime_seconds)
                top = max(top, size)
        return Usage(prompt.tokens, cached, max(0, top - cached), output)


def stored_tokens(prompt: Conversation, cache: CacheRules) -> int:
    """How much of the prompt the vendor will read from its cache or write to it."""
    if cache.mode == "none" or _caches_all(prompt, cache):
        return 0 if cache.mode == "none" else prompt.tokens
    if not (marks := _marks(prompt)):
        return 0
    at, offset = marks[-1]
    messages, whole = prompt.sent_messages, at + (offset == END)
    within = 0 if offset == END else tokens_within(messages[at], offset)
    return prompt.preamble.tokens + total_tokens(messages[:whole]) + within


def _caches_all(prompt: Conversation, cache: CacheRules) -> bool:
    return cache.mode == "automatic" and not prompt.options.skips_cache


def _marks(prompt: Conversation) -> list[tuple[int, int]]:
    """The message and offset of each marker. The tools count as message -1."""
    preamble, messages = prompt.preamble, prompt.sent_messages
    marks = [(-1, END)] * preamble.marks_tools
    marks += [(at, offset) for at, m in enumerate(messages) if m.marks for offset in m.marks]
    return marks + [(len(messages) - 1, END)] * preamble.directs_cache


def _chained(prefix: int, digest: bytes) -> int:
    return hash((prefix, digest))
