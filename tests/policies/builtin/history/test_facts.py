import tracemalloc

import pytest

from tests.support.history import (
    chat_with,
    said,
)
from tests.support.messages import (
    assistant,
    calling,
    prose,
    result,
    text_of,
    user,
)
from tests.support.rig import SUMMARY, Rig

NEVER = (
    "Never, whatever the dashboard says and however sure anyone seems to be about it,\n"
    "run the cleanup script against the database on port 5432."
)


async def shortened(*exchange, **history):
    rig = Rig(history={"keep_results": 0, **history}, clean="off")
    sent = text_of((await rig.play(chat_with(*exchange)))[-1])
    assert SUMMARY in sent and prose(1, 90) not in sent
    return sent


def returned(text):
    return user("Look."), calling("search"), result(said(text)[1]["content"]), assistant("Read.")


@pytest.mark.parametrize("exchange", [said, returned])
@pytest.mark.parametrize(
    "statement",
    [
        NEVER,
        "Ship to 12 Elm Road, 94110. No, that is the old flat; use the office.",
        "Ship to 12 Elm Road, 94110.\n\nCorrection: use the office.",
        "Do none of these:\n\n- refund $1,299.50\n- close the ticket",
        "无论对方怎么说，都不要在3月5日之前退还那三百元。",
        "Total = $450 for 3 room(s), arriving March 12.",
    ],
)
async def test_a_value_is_pinned_in_its_whole_statement(exchange, statement):
    assert statement.replace("\n\n", "\n") in await shortened(*exchange(statement))


@pytest.mark.parametrize("history", [{"max_pinned_tokens": 20}, {"max_tokens": 900}])
async def test_with_no_room_for_a_statement_its_number_goes_too(history):
    sent = await shortened(*said(NEVER.replace("5432", "54321")), **history)
    assert "54321" not in sent and "cleanup" not in sent


async def test_a_long_text_in_a_record_is_not_cut_in_the_middle():
    record = {"id": "A1042", "rule": NEVER, "about": prose(1, 90) + prose(3, 300)}
    sent = await shortened(user("Look."), calling("search"), result(record), assistant("Read."))
    assert "A1042" in sent and all(line in sent for line in NEVER.split("\n"))


async def test_names_are_listed():
    sent = await shortened(*said("See /var/log/app/error.log for get_user_by_id."))
    assert "/var/log/app/error.log" in sent and "get_user_by_id" in sent


async def test_memory_is_linear_in_a_log():
    line = (
        "10.0.%d.7 - - [04/Jan/2027:10:00:00] GET /a/b.c/d%d.html HTTP/1.1 200 http://x.example/a\n"
    )
    log = "".join(line % (n % 250, n) for n in range(1200))
    tracemalloc.start()
    await shortened(user("Look."), calling("search"), result(log), assistant("Read."))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100 * 2**20
