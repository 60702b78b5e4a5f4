"""What the vendor's bill shows about the markers that a request carried."""

from itertools import accumulate

from tokenweir_policies.builtin.prompt_cache.sightings import held_key, was_sent_since
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.costs import Usage
from tokenweir_policies.core.decision import Bill
from tokenweir_policies.templates.identity import LEARNING_SECONDS
from tokenweir_policies.templates.prefixes import Prefix
from tokenweir_policies.templates.scores import add_to_score

NAME = "prompt_cache"
_COUNTING_ERROR = 0.05


async def learn(
    context: PolicyContext, placed: list[Prefix], was_held: bool, known: int, bill: Bill
) -> None:
    """`was_held` says that a hit was due, and `known` how many tokens had been written before."""
    score = await add_to_score(context, NAME, bill)
    usage = bill.usage
    if (
        context.model_info.cache.takes_breakpoints
        and _ends_inside_a_message(context, usage, known)
        # A request that overtook this one may have written what this one read.
        and not await was_sent_since(context, placed)
    ):
        context.store.touch(context.matches_any_prefix_key, LEARNING_SECONDS)
    # A miss writes the prefix anew. Counting on that one too would chain one loss to the next.
    has_lost = was_held and not usage.cached and not score.allows_a_bet()
    for prefix in placed:
        if has_lost:
            context.store.delete(held_key(prefix))
        elif usage.cached or usage.written:
            context.store.put(held_key(prefix), b"1", context.cache_seconds)


def _ends_inside_a_message(context: PolicyContext, usage: Usage, known: int) -> bool:
    """Whether the hit went past the `known` tokens that were written, to no message's end."""
    prompt = context.prompt
    hit = usage.cached * prompt.tokens / max(1, usage.input)
    margin = _COUNTING_ERROR * prompt.tokens
    if hit <= known + margin or any(message.has_attachment for message in prompt.messages):
        return False
    ends = accumulate(
        [message.tokens for message in prompt.messages], initial=prompt.preamble.tokens
    )
    return all(abs(hit - end) > margin for end in ends if end < prompt.tokens)
