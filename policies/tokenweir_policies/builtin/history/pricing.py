"""What a checkpoint would remove, and what it would cost.

Nobody knows how long a conversation will go on. So, like someone who rents skis until the rent
has reached the price of a pair, `history` checkpoints once carrying the old text has cost as much
as the checkpoint will.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tokenweir_policies.builtin.history.settings import HistorySettings
from tokenweir_policies.builtin.history.summary import TOKENS_PER_WORD, source_tokens
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Conversation, Message, starts_group, total_tokens
from tokenweir_policies.core.costs import Usage

QUOTE_FRAME_TOKENS = 50
_INSTRUCTION_TOKENS = 150
# The vendor's tokenizer may count less than ours.
_CACHE_MINIMUM_MARGIN = 1.1


class Offer(NamedTuple):
    carry_cost: float
    """What the tokens that it removes cost this request."""
    price: float
    gain: int


def latest_cut(context: PolicyContext, settings: HistorySettings, keep_recent: int) -> int:
    """Where the recent turns begin: always between whole groups."""
    prompt = context.prompt
    messages, opening = prompt.messages, prompt.opening_end
    cut = max(opening, len(messages) - keep_recent)
    if context.uses_cache and context.model_info.rewards_reuse and settings.max_tokens is None:
        # Below the cache's minimum, a short prompt costs more than a long one.
        needed = (
            context.model_info.cache.min_tokens * _CACHE_MINIMUM_MARGIN
            - summary_tokens(settings) / 2
        )
        needed -= prompt.tokens_before(opening) + total_tokens(messages[cut:])
        while needed > 0 and cut > opening:
            cut -= 1
            needed -= messages[cut].tokens
    while opening < cut < len(messages) and not starts_group(messages, cut):
        cut -= 1
    return cut


def summary_tokens(settings: HistorySettings) -> int:
    return round(settings.summary_words * TOKENS_PER_WORD)


def summary_call_cost(
    context: PolicyContext, settings: HistorySettings, turns: Sequence[Message]
) -> int:
    reading = sum(map(source_tokens, turns)) + summary_tokens(settings) + _INSTRUCTION_TOKENS
    # The call is never repeated, so where the vendor caches it pays for a write and gains nothing.
    writer = context.models.model_info
    written = reading if writer.cache.mode == "automatic" else 0
    return writer.bill(Usage(reading, written=written, output=summary_tokens(settings)))


def offer(
    context: PolicyContext,
    size: int,
    gain: int,
    unchanged: int,
    call: float = 0,
) -> Offer:
    """Prices removing `gain` tokens from a prompt of `size`, whose first `unchanged` stay."""
    after = size - gain
    added = max(0, size - context.reused_tokens)
    as_it_is = context.prompt_cost(size, context.reused_tokens)
    once_settled = context.prompt_cost(after, max(0, after - added))
    rewritten = context.prompt_cost(after, min(unchanged, context.reused_tokens))
    return Offer(
        carry_cost=max(0, as_it_is - once_settled),
        price=call + max(0, rewritten - once_settled),
        gain=gain,
    )


def new_input_cost(context: PolicyContext, tokens: float) -> float:
    price = context.model_info.price
    return tokens * (price.cache_write if context.uses_cache else price.input)


def reopening_cost(
    context: PolicyContext, full: Conversation, last_whole: tuple[int, float]
) -> float:
    """The price of going back to the whole history."""
    (held, sent_at), cache = last_whole, context.model_info.cache
    if cache.mode != "automatic" or context.now - sent_at > context.cache_seconds:
        held = 0
    return context.prompt_cost(full.tokens, held)
