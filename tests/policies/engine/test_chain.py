from tests.support.messages import calling, chat, orders, result, user
from tests.support.rig import Rig
from tokenweir_policies.builtin.clean import Clean
from tokenweir_policies.builtin.output_cap import OutputCap

MESSAGES = [*chat(10), user("My orders."), calling("list_orders"), result(orders())]


async def broken(*_):
    raise RuntimeError


async def test_a_crashed_policy_costs_only_its_own_saving(monkeypatch):
    rig = Rig("markers")
    rig.tolerates_failures = True
    monkeypatch.setattr(Clean, "on_request", broken)
    await rig.send(MESSAGES[:-2])
    await rig.send(MESSAGES)
    assert (set(rig.failures), list(rig.context.acted)) == ({"clean"}, ["prompt_cache"])


async def test_a_broken_store_stops_no_request():
    rig = Rig()
    rig.tolerates_failures, rig.store.get_many = True, broken
    await rig.send(MESSAGES)
    assert (rig.failures, list(rig.context.acted)) == (["store"], ["clean"])


async def test_a_shadowed_policy_acts_only_in_the_rehearsal():
    rig = Rig(clean="shadow")
    assert await rig.send(MESSAGES) == MESSAGES
    assert list((await rig.chain.dry_run(rig.context)).acted) == ["clean"]


async def test_a_policy_that_is_off_never_runs():
    rig = Rig(clean="off")
    assert await rig.send(MESSAGES) == MESSAGES
    assert "clean" not in rig.context.decisions


async def test_a_crash_does_not_lift_the_cap(monkeypatch):
    rig = Rig(output_cap={"max_tokens": 300, "brevity": True})
    rig.tolerates_failures = True
    monkeypatch.setattr(OutputCap, "on_request", broken)
    await rig.send([user("Why?")], max_tokens=9000)
    assert (rig.sent["max_tokens"], rig.failures) == (300, ["output_cap"])


async def test_a_request_whose_cap_cannot_be_applied_is_not_sent(monkeypatch, start_proxy, vendor):
    proxy = await start_proxy(policies={"output_cap": {"max_tokens": 300}})
    monkeypatch.setattr(OutputCap, "on_request", broken)
    monkeypatch.setattr(OutputCap, "when_skipped", broken)
    response = await proxy.chat()
    assert (response.status, list(await response.json()), vendor.received) == (500, ["error"], [])
