from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.vendor import DONE, USAGE, event
from tokenweir.apis.chat.streams import ChatStream

TRICKY = '你好 😀 "usage": null, "usage": {"prompt_tokens": 1} data: [DONE]\n\n'
FILTER_RESULTS = event(choices=[], prompt_filter_results=[])


def stream(newline, **extra):
    parts = [
        b": keep-alive\n\n",
        FILTER_RESULTS,
        event(TRICKY, **extra),
        event(finish="stop", **extra),
    ]
    usage = [event(choices=[], usage=USAGE)] if extra else []
    return b"".join([*parts, *usage, DONE]).replace(b"\n", newline)


def read(data, cuts, hide_usage):
    reader = ChatStream(hide_usage=hide_usage)
    edges = [0, *sorted(cuts), len(data)]
    pieces = [reader.feed(data[a:b]) for a, b in pairwise(edges) if a < b]
    return b"".join(pieces) + reader.finish(), reader


@pytest.mark.parametrize("hide_usage", [True, False])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_a_stream_split_at_any_byte_reads_the_same(newline, hide_usage):
    data = stream(newline, usage=None)
    for cut in range(len(data)):
        output, reader = read(data, [cut], hide_usage)
        assert output == (stream(newline) if hide_usage else data)
        assert (reader.usage_report.reported["prompt_tokens"], reader.has_ended) == (1000, True)


@given(st.sampled_from([b"\n", b"\r\n"]), st.sets(st.integers(0, 900), max_size=200))
def test_a_stream_split_many_times_reads_the_same(newline, cuts):
    output, reader = read(stream(newline, usage=None), cuts, hide_usage=True)
    assert (output, reader.usage_report.reported["completion_tokens"]) == (stream(newline), 50)


def test_a_models_text_cannot_end_the_stream():
    assert not read(event(TRICKY), [], hide_usage=True)[1].has_ended


def test_a_stream_has_ended_only_when_every_choice_has():
    reader = ChatStream(hide_usage=False, choices=2)
    reader.feed(event("a", finish="") + event(finish="stop"))
    assert not reader.has_ended
    reader.feed(event(finish="stop"))
    assert reader.has_ended


def test_usage_beside_content_is_read_and_the_content_kept():
    data = event("end", finish="stop", usage=USAGE)
    output, reader = read(data, [], hide_usage=True)
    assert (output, reader.usage_report.reported["prompt_tokens"]) == (data, 1000)
