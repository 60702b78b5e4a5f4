import pytest

from tests.support.messages import calling, result, user

APPS = {"shop": {"keys": ["shop-key"]}, "trusted": {"keys": ["trusted-key"], "paths": ["*"]}}


@pytest.fixture
async def status(start_proxy):
    proxy = await start_proxy({"api_key": "sk-vendor"}, apps=APPS)

    async def status(fields, key="shop-key"):
        body = {"model": "strong", "messages": [user("x")], **fields}
        headers = {"Authorization": f"Bearer {key}"}
        return (await proxy.client.post("/v1/messages", json=body, headers=headers)).status

    return status


@pytest.mark.parametrize(
    "fields",
    [
        {"thread": {"type": "continue", "previous_message_id": "msg_1"}},
        {"prompt": {"id": "pmpt_1"}},
        {"memory": {"id": "m"}},
        {"previous_interaction_id": "i"},
        {"extra_body": {"google": {"cached_content": "cachedContents/1"}}},
        {"tools": [{"type": "shell", "environment": {"container_id": "c"}}]},
        {"tools": [{"type": "file_search", "vector_store_ids": ["v"]}]},
        {"messages": [user([{"type": "notebook", "notebook_id": "n"}])]},
    ],
    ids=str,
)
async def test_a_reference_of_any_kind_needs_its_path(status, fields):
    assert (await status(fields), await status(fields, "trusted-key")) == (403, 200)


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [user("x"), calling("f", {"order_id": "1"}), result({"order_id": "1"})]},
        {"messages": [user([{"type": "mcp_tool_use", "input": {"order_id": "1"}}])]},
        {"tools": [{"name": "f", "input_schema": {"default": {"order_id": "1"}}}]},
        {"session_id": "s", "client_metadata": {"thread_id": "t"}, "metadata": {"id": "1"}},
        {"diagnostics": {"previous_message_id": "msg_1"}, "thread": None},
    ],
    ids=str,
)
async def test_labels_and_an_apps_own_ids_are_no_references(status, fields):
    assert await status(fields) == 200
