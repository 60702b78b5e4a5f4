import json

import pytest

from tokenweir.apis.usage import read_usage, read_usage_report, read_usage_tail, usage_paths
from tokenweir_policies.core.costs import Usage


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
    assert read_usage(read_usage_report(json.dumps(reply).encode()).reported) == expected


@pytest.mark.parametrize("reply", [b"", b"<html>", b"[]", b'{"usage": null}', b'{"usage": "x"}'])
def test_a_reply_without_usage(reply):
    assert read_usage(read_usage_report(reply).reported) is None


def test_anthropics_input_leaves_the_cache_out():
    usage = {"input_tokens": 5, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}
    assert read_usage(usage | {"output_tokens": 2}) == Usage(95, 60, 30, 2)


def test_an_upstream_can_name_its_own_fields():
    paths = usage_paths({"cached": "cache.hits"})
    assert read_usage({"prompt_tokens": 9, "cache": {"hits": 4}}, paths) == Usage(9, 4)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"prompt_tokens": 100}, Usage(100, 60, 30, 2)),
        (
            {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 60}},
            Usage(100, 60, 30, 2),
        ),
        ({"prompt_tokens": 5}, Usage(95, 60, 30, 2)),
        ({"prompt_tokens": 65}, Usage(95, 60, 30, 2)),
        ({"prompt_tokens": 100, "total_tokens": 192}, Usage(190, 60, 30, 2)),
    ],
)
def test_anthropics_cache_fields_beside_prompt_tokens(fields, expected):
    cache = {"cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}
    assert read_usage(fields | cache | {"completion_tokens": 2}) == expected


def test_the_end_of_a_large_reply_has_all_that_is_billed():
    usage = {
        "input_tokens": 5,
        "iterations": [{"cache_creation": {"ephemeral_1h_input_tokens": 3}}],
    }
    tools = {"web_search": {"num_requests": 2}}
    reply = {"text": "x" * 99, "service_tier": "flex", "tool_usage": tools, "usage": usage}
    report = read_usage_tail(json.dumps(reply).encode()[50:])
    assert (report.reported, report.hosted_tools, report.service_tier) == (usage, tools, "flex")
