import json

import pytest

from tests.support.messages import prose, user
from tests.support.rig import DIALECT
from tokenweir.apis.raw_json import split_body
from tokenweir_policies.builtin.history.facts import pin


@pytest.mark.parametrize("fact", ["我们一共四位。", "孩子今年五岁。", "打算住三晚。", "We are 4."])
async def test_a_number_that_a_person_gives_is_pinned(fact):
    body = json.dumps({"model": "m", "messages": [user(f"{prose(0)}\n{fact}")]})
    conversation = await DIALECT.read(split_body(body.encode()).fields)
    assert fact.rstrip("。.") in pin(conversation.messages, False, 1000)
