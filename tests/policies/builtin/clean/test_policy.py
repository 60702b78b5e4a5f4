import json

import msgspec
import pytest

from tests.support.messages import assistant, calling, chat, orders, prose, result, system, user
from tests.support.rig import Rig
from tokenweir_policies.core.records import decode_record, encode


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


WORD_DIFF = "timeout = \x1b[31m30\x1b[m\x1b[32m60\x1b[m"


@pytest.mark.parametrize("name", ["bash", "git_diff"])
async def test_a_coloured_word_diff_keeps_both_its_numbers(name):
    messages = [user("What changed?"), calling(name), result(WORD_DIFF)]
    assert await Rig().send(messages) == messages


@pytest.mark.parametrize(
    ("name", "is_exempt"), [("list_orders", True), ("sql_select", True), ("list_users", False)]
)
@pytest.mark.parametrize("keep_fields", [{}, {"*": ["order_id"]}])
async def test_an_app_can_exempt_tools_by_name(name, is_exempt, keep_fields):
    rig = Rig(clean={"exempt_tools": ["list_orders", "sql_*"], "keep_fields": keep_fields})
    assert (await rig.send(exchange(name)) == exchange(name)) == is_exempt


@pytest.mark.parametrize("pause", [0, 7200])
async def test_signed_thinking_keeps_the_bytes_that_version_1_sent(pause):
    def round_of(name, content):
        thinking = [{"type": "thinking", "thinking": "Look.", "signature": "c2ln"}]
        return [calling(name, thinking_blocks=thinking), result(content)]

    rounds = [*round_of("list_orders", orders(4)), *round_of("bash", WORD_DIFF)]
    rig, first = Rig("automatic"), [user(prose(1, 1500)), *rounds]
    await rig.send(first)
    [stored] = await rig.store.get_many([rig.context.key])
    version_1 = {"clean": msgspec.Raw(encode({"spans": [[0, {}]]}))}
    record = msgspec.structs.replace(decode_record(stored), states=version_1)
    rig.store.put(rig.context.key, encode(record))
    rig.now += pause

    second = await rig.send([*first, *rounds])
    table = (
        '"columns":["order_id","total"],'
        '"rows":[["A1000",10.5],["A1001",11.5],["A1002",12.5],["A1003",13.5]],'
        '"in every row":{"status":"shipped"}}'
    )
    results = [each["content"] for each in second if each["role"] == "tool"]
    assert results[:2] == ["{" + table, "timeout = 3060"]
    assert ('"re-encoded"' in results[2], results[3]) == (True, WORD_DIFF)
    assert (await rig.send([*first, *rounds, *rounds]))[: len(second)] == second


async def test_a_result_that_many_calls_share_holds_no_copy_for_each():
    rig = Rig()
    for page in range(200):
        sent = await rig.send(exchange(arguments={"page": page}))
        assert len(sent[2]["content"]) < len(exchange()[2]["content"]) / 2
    assert len(repr(rig.context.original.messages[2].derived)) < 100 * len(repr(sent[2]))
