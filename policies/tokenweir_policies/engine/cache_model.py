"""The usage that a vendor with a prompt cache would report."""

from itertools import accumulate

from tokenweir_policies.core.conversation import Conversation
from tokenweir_policies.core.costs import CacheRules, Usage
from tokenweir_policies.core.memo import Memo
from tokenweir_policies.core.policy import PolicyContext

# A vendor looks this many messages back from a marker for a cached prefix.
_LOOKBACK = 20


class SimulatedCache:
    """Holds prefixes that end with a message, as hashes."""

    def __init__(self, max_bytes: int = 64 * 2**20) -> None:
        self._used_at = Memo[int, float](max_bytes, lambda *_: 120)

    def input_of(self, context: PolicyContext) -> Usage:
        return self.usage(context.prompt, context.model_info.cache, context.now, 0)

    def usage(self, prompt: Conversation, cache: CacheRules, now: float, output: int) -> Usage:
        messages = prompt.messages
        if cache.mode == "none" or prompt.options.skips_cache or prompt.tokens < cache.min_tokens:
            return Usage(prompt.tokens, output=output)
        sizes = list(accumulate([m.tokens for m in messages], initial=prompt.preamble.tokens))
        root = hash((prompt.model, prompt.preamble.digest))
        keys = list(accumulate([m.digest for m in messages], _chained, initial=root))
        if cache.mode == "automatic":
            stored = searched = list(range(len(messages), -1, -1))
        else:
            stored = [at + 1 for at in range(len(messages) - 1, -1, -1) if messages[at].has_marker]
            near = {end - back for end in stored for back in range(min(end, _LOOKBACK) + 1)}
            searched = sorted(near, reverse=True)
        oldest = now - cache.lifetime_seconds
        held = next((e for e in searched if (self._used_at.get(keys[e]) or oldest) > oldest), None)
        cached, top = 0 if held is None else sizes[held], 0
        opening = prompt.opening_end
        for end in stored:
            # Of the prefixes already cached, renew only those that other requests share.
            should_store = held is None or end >= held or end <= opening
            if should_store and sizes[end] >= cache.min_tokens:
                self._used_at.put(keys[end], now)
                top = max(top, sizes[end])
        return Usage(prompt.tokens, cached, max(0, top - cached), output)


def _chained(prefix: int, digest: bytes) -> int:
    return hash((prefix, digest))
