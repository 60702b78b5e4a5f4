import pytest

from tokenweir_policies.builtin.clean.user_text import UserTextRules, tidy

ALL = UserTextRules(collapse_whitespace=True, strip_emoji=True, strip_invisible=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  where   is\tit?  ", "where is it?"),
        ("a  \r\n\r\n\r\n\r\nb", "a\n\nb"),
        ("thanks 👨‍👩‍👧👍🏽🇨🇳❤️ a lot", "thanks a lot"),
        ("order 12📦34", "order 12 34"),
        ("option 1️⃣", "option 1"),
        ("A\u200b10\ufeff42\u202e", "A1042"),
        ("订单号：#A-1042，　　金额￥35.00。「急」！😡", "订单号：#A-1042， 金额￥35.00。「急」！"),
        ("run `a   b`   now", "run `a   b` now"),
    ],
)
def test_prose_is_tidied(text, expected):
    assert tidy(text, ALL) == expected


@pytest.mark.parametrize(
    "text",
    [
        "👍",
        "Acme® ©2027 ™ #1 *",
        "می\u200cخواهم",
        "```py\nx  =  '😀'\n\n\n\ny = 1\n```",
        "def f():\n    x = 'a   b'\n\treturn  x",
    ],
)
def test_what_has_meaning_survives(text):
    assert tidy(text, ALL) == text


@pytest.mark.parametrize("filler", ["blah ", "等等，"])
def test_a_cut_keeps_head_tail_code_and_order_numbers(filler):
    code = "```\nx  = 1\n```"
    text = f"Start. {filler * 300}订单SO-2027-0042 {filler * 300}{code}{filler * 300} The end?"
    cut = tidy(text, UserTextRules(max_chars=200))
    assert cut.startswith("Start.") and cut.endswith("The end?")
    assert "SO-2027-0042" in cut and code in cut
    assert len(cut) < 260


def test_a_cut_never_splits_an_identifier():
    text = "word " * 30 + "ORD-123456789 " + "word " * 60
    for limit in range(290, 340):
        assert "ORD-123456789" in tidy(text, UserTextRules(max_chars=limit))
