import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenweir_policies.builtin.json_guard.extraction import extract, is_json

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.text()
    | st.sampled_from(["```", "}", '{"a":1}']),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=10,
)
OBJECTS = st.dictionaries(st.text(), VALUES, max_size=4)
PROSE = st.lists(
    st.sampled_from(
        [
            *("Here's the result:", "结果如下：", "```json\n", "\n```", "See [1].", "Use {name}."),
            *('He said "hi', "a } b", "{ ", "[", "]", "[link](http://x)", ":-{", "it's", "\n"),
        ]
    ),
    max_size=4,
).map(". ".join)


@given(PROSE, OBJECTS, PROSE, st.sampled_from([None, 2]), st.booleans())
def test_one_well_formed_object_comes_out_exactly(before, value, after, indent, is_ascii):
    text = json.dumps(value, indent=indent, ensure_ascii=is_ascii)
    assert extract(f"{before}. {text} .{after}", strip_prose=True) == text


@given(
    st.sampled_from(["", "Sure! ", "Here is the JSON you asked for:\n", "结果是："]),
    OBJECTS,
    st.sampled_from(["{}", "```json\n{}\n```", "```\n{}\n```\n"]),
)
def test_by_default_a_fence_and_a_short_lead_in_are_stripped(lead_in, value, frame):
    text = json.dumps(value)
    assert extract(lead_in + frame.format(text)) == text


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("{a: True} // done", '{"a":true}'),
        ('{"a": 2} is my guess.', '{"a": 2}'),
        ('Like {"a": <n>, "b": {"c": 1}}, so: {"a": 2}', '{"a": 2}'),
        ('I read the whole of the report twice and then wrote this down: {"a": 2}', '{"a": 2}'),
    ],
)
def test_other_prose_is_stripped_only_on_request(text, value):
    assert (extract(text), extract(text, strip_prose=True)) == (None, value)


@given(OBJECTS, st.data(), st.booleans())
def test_what_is_cut_off_is_never_completed(value, data, strip_prose):
    text = json.dumps({"items": [{"id": 1}], "rest": value})
    cut = text[: data.draw(st.integers(1, len(text) - 1))]
    assert extract(f"Sure: {cut}", strip_prose=strip_prose) is None


@given(st.text("{}[]\"':,“”/*\\ a1\n", max_size=40), st.booleans())
def test_any_result_is_json(text, strip_prose):
    assert (found := extract(text, strip_prose=strip_prose)) is None or is_json(found)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{'a': 'it\\'s \"x\"', 'b': [1, 2,],}", r"""{"a":"it's \"x\"","b":[1,2]}"""),
        ("{a: True, b: None, c: 1.10 // done\n}", '{"a":true,"b":null,"c":1.10}'),
        ("{“城市”：“北京，海淀”，“n”：1}", '{"城市":"北京，海淀","n":1}'),
        ('{"a": "two\nlines", /* why */ "u": "http://x"}', r'{"a":"two\nlines","u":"http://x"}'),
        ('<think>{"draft": 1}</think>{"a": 2}', '{"a": 2}'),
        ("```json\n[1, 2]\n```", "[1, 2]"),
        ('{"a": 1} or {"a": 2}', None),
        ('{"a": oops, "b": {"c": 1}}', None),
        ('{"a": 1 2}', None),
        ('{"a": }', None),
        ('{"a": NaN}', None),
        ("[1,,2]", None),
        ("No idea.", None),
    ],
)
@pytest.mark.parametrize("strip_prose", [False, True])
def test_spelling_is_mended_and_nothing_is_guessed(text, expected, strip_prose):
    assert extract(text, strip_prose=strip_prose) == expected
