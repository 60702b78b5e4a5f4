import json

import pytest

from tokenweir.dialects.chat.metering import read_metering
from tokenweir_policies.costs import Usage


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"prompt_tokens_details": None}, Usage(100, 0, 0, 10)),
        (
            {"prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}},
            Usage(100, 60, 30, 10),
        ),
        ({"prompt_tokens_details": {"cache_creation_input_tokens": 30}}, Usage(100, 0, 30, 10)),
        ({"prompt_cache_hit_tokens": 64}, Usage(100, 64, 0, 10)),
        ({"total_tokens": 150}, Usage(100, 0, 0, 50)),
        ({"completion_tokens_details": {"reasoning_tokens": 7}}, Usage(100, 0, 0, 10, 7)),
    ],
)
def test_each_vendors_spelling_of_usage(fields, expected):
    reply = {"text": "\ud800", "usage": {"prompt_tokens": 100, "completion_tokens": 10, **fields}}
    assert read_metering(json.dumps(reply).encode()).usage == expected


@pytest.mark.parametrize("reply", [b"", b"<html>", b"[]", b'{"usage": null}', b'{"usage": "x"}'])
def test_a_reply_without_usage(reply):
    assert read_metering(reply).usage is None
