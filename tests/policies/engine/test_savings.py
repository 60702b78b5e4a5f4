from collections import Counter

import pytest

from tests.support.messages import (
    assistant,
    calling,
    chat,
    orders,
    prose,
    requests_of,
    result,
    system,
    user,
)
from tests.support.rig import Rig
from tokenweir_policies.core.costs import Usage
from tokenweir_policies.engine.savings import saving

FIRST = [*chat(10), user("My orders.")]
SECOND = [*FIRST, calling("list_orders"), result(orders(30))]


async def second_turn(cache, **policies):
    rig = Rig(cache, **policies)
    await rig.send(FIRST)
    before = rig.context.prompt.tokens
    await rig.send(SECOND)
    return rig.context, before


def book(turn, usage):
    cost = turn.model_info.bill(usage)
    baseline, shares = saving(turn, usage, cost)
    assert sum(shares.values()) == baseline - cost
    return shares


async def test_the_vendors_own_discount_is_not_our_saving():
    turn, before = await second_turn("automatic")
    sent = turn.prompt.tokens
    shares = book(turn, Usage(sent, before, sent - before, 20))
    assert shares == {"clean": turn.acted["clean"] * 2500}


async def test_a_cache_miss_is_not_blamed_on_us():
    turn, _ = await second_turn("automatic")
    sent = turn.prompt.tokens
    assert book(turn, Usage(sent, 0, sent, 20)) == {"clean": turn.acted["clean"] * 2500}


async def test_markers_are_credited_with_the_discount_and_charged_for_the_write():
    turn, before = await second_turn("markers")
    sent = turn.prompt.tokens
    assert book(turn, Usage(sent, before, sent - before, 20)) == {
        "prompt_cache": before * 1900 - (turn.original.tokens - before) * 500,
        "clean": turn.acted["clean"] * 2500,
    }
    assert book(turn, Usage(sent, 0, sent, 20))["prompt_cache"] < 0


async def test_counts_are_scaled_to_the_vendors_tokenizer():
    turn, _ = await second_turn("none")
    assert book(turn, Usage(turn.prompt.tokens * 2)) == {"clean": turn.acted["clean"] * 4000}


@pytest.mark.parametrize("cache", ["automatic", "markers"])
async def test_a_checkpoints_loss_is_not_blamed_on_the_other_policies(cache):
    messages = [system(prose("rules", 1500))]
    for turn in range(14):
        messages += [user(prose(turn, 20)), calling("find", id=f"c{turn}")]
        messages += [result(orders(12 + turn), f"c{turn}"), assistant(prose((turn, "a"), 60))]
    shares = []
    for history in ("off", {"max_tokens": 1500}):
        rig, total = Rig(cache, history=history), Counter()
        for request in requests_of(messages):
            await rig.bill(request)
            total.update(rig.saved)
        shares.append(total)
    alone, tight = shares
    assert tight["history"] < 0 < tight["clean"]
    assert tight["prompt_cache"] == pytest.approx(alone["prompt_cache"], rel=0.05)
