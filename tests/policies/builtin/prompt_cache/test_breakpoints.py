from tests.support.messages import assistant, chat, prose, requests_of, system, text_of, user
from tests.support.patterns import lines
from tests.support.rig import Rig
from tokenweir_policies.core.costs import Usage

RULES = lines("rules", 1500) + "\n"


def marked(messages):
    return [at for at, message in enumerate(messages) if "prompt_cache_breakpoint" in str(message)]


def declines(rig):
    return rig.sent.get("prompt_cache_options") == {"mode": "explicit"}


async def test_a_batch_job_reads_its_rules_and_declines_the_charge_for_its_documents():
    rig = Rig("breakpoints")
    for number in range(15):
        job = [user(RULES + lines(number, 900))]
        assert text_of(await rig.bill(job)) == text_of(job)
    assert declines(rig)
    assert (rig.usage.cached > 1400, rig.usage.written) == (True, 0)


async def test_with_nothing_won_the_charge_is_declined_only_after_a_lifetime_without_reuse():
    rig, found = Rig("breakpoints"), []
    for number in range(30):
        await rig.bill([user(lines(number, 1500))])
        found.append(declines(rig))
        rig.now += 100
    assert found == [False] * 23 + [True] * 7


async def test_documents_that_are_followed_up_later_are_all_written():
    rig, asked = Rig("breakpoints"), [user(lines(number, 1500)) for number in range(40)]
    for message in asked:
        await rig.bill([message])
    for message in asked:
        await rig.bill([message, assistant("Read."), user("And then?")])
        assert rig.usage.cached > 1400


async def test_a_wrong_decline_is_booked_as_a_loss():
    rig = Rig("breakpoints")
    for number in range(30):
        rig.now += 100
        await rig.bill(asked := [user(lines(number, 1500))])
    await rig.bill([*asked, assistant("Read."), user("And then?")])
    assert rig.saved["prompt_cache"] < 0
    assert abs(rig.percent_claimed - rig.percent_saved) < 0.1


async def test_a_growing_conversation_gets_a_breakpoint_on_its_instructions_alone():
    rig = Rig("breakpoints")
    for request in requests_of([system(RULES), *chat(12)[1:]]):
        sent = await rig.bill(request)
        assert not declines(rig)
    assert marked(sent) == [0]
    assert (rig.claimed, rig.cost) == (0, rig.direct_cost)


async def test_a_clients_own_options_are_left_alone():
    rig = Rig("breakpoints")
    for number in range(3):
        sent = await rig.bill([system(RULES), user(prose(number))], prompt_cache_options={})
        assert not marked(sent)


async def test_a_last_turn_that_declines_its_write_still_reads():
    rig = Rig("breakpoints")
    for number in range(30):
        rig.now += 200
        await rig.bill(asked := [user(lines(number, 3000))])
        await rig.bill([*asked, assistant("Read."), user(prose(number))])
    assert declines(rig)
    assert rig.usage.cached > 2900
    assert rig.percent_saved > 0


async def test_calls_that_miss_because_they_come_at_once_are_no_loss():
    rig = Rig("breakpoints")
    for number in range(4):
        await rig.send([system(RULES), user(prose(number))])
        tokens = rig.context.prompt.tokens
        await rig.settle(rig.context, Usage(tokens, written=tokens))
    assert rig.claimed == 0


async def test_a_vendor_that_reads_within_a_message_is_never_declined_or_claimed_from():
    rig, shared = Rig("breakpoints"), len(RULES.split())
    for number in range(40):
        rig.now += 200
        await rig.send([user(RULES.replace("\n", " ") + lines(number, 900))])
        tokens, cached = rig.context.prompt.tokens, shared if number else 0
        await rig.settle(rig.context, Usage(tokens, cached, tokens - cached))
        assert not declines(rig)
    assert rig.claimed == 0


async def test_a_hit_on_what_an_overtaking_request_wrote_is_our_own_saving():
    rig, sent = Rig("breakpoints"), []
    for number in range(3):
        await rig.send([user(RULES + lines(number, 900))])
        sent.append((rig.context, rig.sent))
    for context, body in reversed(sent):
        await rig.settle(context, rig.vendor.usage(body, rig.now, 50))
    await rig.bill([user(RULES + lines(3, 900))])
    assert rig.saved["prompt_cache"] > 0
