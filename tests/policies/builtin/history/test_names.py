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
@pytest.mark.parametrize("history", [{}, {"max_tokens": 900}])
@pytest.mark.parametrize(
    ("text", "fragment"),
    [
        (NEVER, "5432"),
        ("Ship to 12 Elm Road, 94110. No, that is the old flat; use the office.", "94110"),
        ("Never do these:\n\n1. Share the password.\n\n2. Wire $900 to the landlord.", "$900"),
        ("以下做法是错误的。\n\n每天服用 5000 毫克。", "5000"),
    ],
)
async def test_no_part_of_a_statement_stays_without_the_rest(exchange, history, text, fragment):
    assert fragment not in await shortened(*exchange(text), **history)


async def test_a_records_values_are_listed_but_not_stated():
    record = {"id": "A1042", "total": 12345.5, "rule": NEVER, "about": prose(1, 90) + prose(3, 300)}
    sent = await shortened(user("Look."), calling("search"), result(record), assistant("Read."))
    assert "A1042 12345.5" in sent and "cleanup" not in sent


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
