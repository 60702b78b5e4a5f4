from tests.support.messages import calling, chat, result, tool, user
from tests.support.rig import Rig

TOOLS = [tool(name) for name in ("query_order", "refund", "query_stock", "delete_account")]
ASKED = [user("Where is my order?")]


async def names(rig, messages=ASKED, **fields):
    await rig.send(messages, tools=TOOLS, **fields)
    return [each["function"]["name"] for each in rig.sent.get("tools", [])]


async def test_only_the_group_is_sent_in_its_order():
    rig = Rig(tools={"allow": ["query_*", "refund"], "deny": ["*stock"]})
    assert await names(rig) == ["query_order", "refund"]
    assert rig.context.acted["tools"] > 0


async def test_forced_and_called_tools_stay():
    rig = Rig(tools={"allow": ["query_order"]})
    forced = {"type": "function", "function": {"name": "refund"}}
    assert await names(rig, tool_choice=forced) == ["query_order", "refund"]
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [forced]}}
    assert await names(rig, tool_choice=allowed) == ["query_order", "refund"]
    called = [*ASKED, calling("query_stock"), result("3")]
    assert await names(rig, called) == ["query_order", "query_stock"]


async def test_never_an_empty_list_with_a_tool_choice():
    rig = Rig(tools={"allow": ["nothing"]})
    await names(rig, tool_choice="auto", parallel_tool_calls=False)
    assert list(rig.sent) == ["model", "messages"]
    assert len(await names(rig, tool_choice="required")) == 4


async def test_another_set_is_known_to_lose_the_cache():
    rig, messages = Rig("automatic", tools={"allow": ["refund"]}), chat(10)
    await names(rig, messages[:-5])
    await names(rig, messages[:-3])
    assert rig.context.reused_tokens > 0
    rig.configure(tools={"allow": ["query_*"]})
    await names(rig, messages[:-1])
    assert rig.context.reused_tokens == 0
