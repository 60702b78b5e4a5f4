import json

import pytest

from tests.support.messages import assistant, calling, chat, orders, prose, result, system, user
from tests.support.rig import Rig


def exchange(name="list_orders", arguments=None):
    return [user("Show  me 😀"), calling(name, arguments), result(orders())]


async def test_by_default_results_are_compacted_and_user_text_is_not():
    sent = await Rig().send(exchange())
    assert sent[:2] == exchange()[:2]
    assert all(order["order_id"] in sent[2]["content"] for order in orders())
    assert len(sent[2]["content"]) < len(exchange()[2]["content"]) / 2


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("read_file", {"name": "orders"}),
        ("Read", {}),
        ("load", {"filePath": "orders"}),
        ("fetch", {"url": "https://example.com/package.json"}),
        ("bash", {"input": "cat orders"}),
        ("use_tool", {"params": {"command": "cat orders"}}),
    ],
)
async def test_files_and_shell_output_stay_verbatim(name, arguments):
    assert await Rig().send(exchange(name, arguments)) == exchange(name, arguments)


async def test_a_reused_call_id_belongs_to_the_nearest_call():
    messages = [*exchange("read_file"), calling("list_orders"), result(orders())]
    sent = await Rig().send(messages)
    assert (sent[2] == messages[2], sent[4] == messages[4]) == (True, False)


async def test_an_apps_own_settings():
    rig = Rig(
        clean={
            "user_text": {"collapse_whitespace": True, "strip_emoji": True},
            "keep_fields": {"list_*": ["order_id"]},
        }
    )
    sent = await rig.send(exchange())
    assert sent[0] == user("Show me")
    assert json.loads(sent[2]["content"])["columns"] == ["order_id"]


async def test_a_prompt_is_not_pushed_under_the_cache_minimum():
    messages = [system(prose(1, 850)), *exchange()]
    assert await Rig("automatic").send(messages) == messages
    assert await Rig("none").send(messages) != messages


async def test_changed_settings_reach_only_new_messages():
    rig, first = Rig("automatic", clean="off"), [*chat(6), *exchange()]
    await rig.send(first)
    rig.configure(clean="enforce")
    second = [*first, calling("list_orders"), result(orders(9))]
    sent = await rig.send(second)
    assert (sent[:-1] == second[:-1], sent[-1] == second[-1]) == (True, False)
    assert (await rig.send([*second, assistant("Here."), user("Good.")]))[: len(sent)] == sent
