import pytest
from aiohttp import web

from tests.support.messages import calling, orders, result, user
from tests.support.vendor import respond

WITH_RESULT = [user("List my orders."), calling("list_orders"), result(orders(50))]
# What a client sends, and how to tell that the proxy has changed it.
CHANGES = {
    "rewrite": ({"messages": WITH_RESULT}, lambda body: body["messages"] != WITH_RESULT),
    "stream_options": ({"stream": True}, lambda body: "stream_options" in body),
    "cheap model": ({"messages": [user("How are you?")]}, lambda body: body["model"] == "cheap"),
}


@pytest.mark.parametrize("change", CHANGES)
async def test_a_refused_change_is_tried_again_after_ten_minutes(start_proxy, vendor, change):
    (fields, is_changed), now, refuses = CHANGES[change], 1_800_000_000, True

    async def answer(request, body):
        if refuses and is_changed(body):
            return web.json_response({"error": {"message": "no"}}, status=400)
        return await respond(request, body)

    async def calls():
        """For each call that one request makes, whether it was changed."""
        vendor.received.clear()
        response = await proxy.chat(**fields)
        await response.read()
        assert response.status == 200
        return [is_changed(each.body) for each in vendor.received]

    proxy, vendor.answer = await start_proxy({"cheap_model": "cheap"}, clock=lambda: now), answer
    await proxy.chat()  # routing waits until the requested model has answered
    for _ in range(2):  # a second refusal starts a second pause
        assert await calls() == [True, False]
        now += 599
        assert await calls() == [False]
        now += 1
    refuses = False
    assert [await calls(), await calls()] == [[True], [True]]
