import pytest

from tests.support.messages import prose
from tokenweir_policies.core.tokens import count_tokens, encoding


def test_known_tokens():
    assert encoding().encode_ordinary("hello world") == [24912, 2375]


def test_special_tokens_are_plain_text():
    assert count_tokens("<|endoftext|>") > 1


def test_a_million_spaces():
    assert 0 < count_tokens(" " * 1_100_000) < 100_000


def test_a_huge_text_is_estimated_closely():
    text = prose(1, 200_000)
    assert count_tokens(text) == pytest.approx(len(encoding().encode_ordinary(text)), rel=0.01)
