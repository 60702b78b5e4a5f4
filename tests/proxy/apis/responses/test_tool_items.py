import pytest

from tests.support import model
from tests.support.messages import prose, user
from tokenweir.apis.raw_json import encode, split_body
from tokenweir.apis.responses.requests import ResponsesDialect

FIND, REFUND = ({"type": "function", "name": name} for name in ("find", "refund"))
ITEMS = [
    lambda *tools: {"type": "additional_tools", "role": "developer", "tools": list(tools)},
    lambda *tools: {"type": "tool_search_output", "call_id": "c", "tools": list(tools)},
    lambda *tools: {"type": "configuration_update", "tools": {"add": list(tools)}},
    lambda *tools: {"type": "configuration_update", "tools": {"replace": list(tools)}},
]


@pytest.fixture
def send(start_proxy, vendor):
    vendor.answer = model.answer

    async def send(items, policies, headers=None, **fields):
        proxy = await start_proxy({"cheap_model": "cheap"}, policies=policies)
        body = {"model": "strong", "input": items, **fields}
        assert (await proxy.client.post("/v1/responses", json=body, headers=headers)).status == 200
        return vendor.last.body

    return send


@pytest.mark.parametrize("item", ITEMS)
async def test_an_items_tools_are_counted(item):
    body = {"model": "m", "input": [item(FIND | {"description": prose(0, 5000)}), user("Hi")]}
    request = await ResponsesDialect().read(split_body(encode(body)).fields)
    assert [tool.name for tool in request.preamble.tools] == ["find"]
    assert 5000 < request.tokens < 5500


@pytest.mark.parametrize("item", ITEMS)
async def test_an_items_tools_are_filtered(send, item):
    policies = {"tools": {"deny": ["refund"]}}
    sent = await send([item(FIND, REFUND), user("Go.")], policies, tools=[REFUND, FIND])
    assert (sent["input"], sent["tools"]) == ([item(FIND), user("Go.")], [FIND])


@pytest.mark.parametrize(("with_tools", "served_by"), [(False, "strong"), (True, "cheap")])
async def test_routing_notices_an_items_tools(send, with_tools, served_by):
    routing = {"patterns": ["parcel"], "with_tools": with_tools}
    sent = await send([ITEMS[0](FIND), user("Where is my parcel")], {"routing": routing})
    assert sent["model"] == served_by


@pytest.mark.parametrize("headers", [None, {"x-tokenweir-skip": "all"}])
@pytest.mark.parametrize(
    "reasoning", [{"effort": "max"}, {"experimental": {"persistent": {"deadline": "24h"}}}]
)
async def test_an_update_obeys_the_effort_ceiling(send, reasoning, headers):
    def items(reasoning):
        return [user("Go."), {"type": "configuration_update", "reasoning": reasoning}, user("On.")]

    policies = {"output_cap": {"max_effort": "low", "max_tokens": 300}}
    sent = await send(items(reasoning), policies, headers)
    assert (sent["input"], sent["max_output_tokens"]) == (items({"effort": "low"}), 4300)
