import pytest

from tokenweir_policies.builtin.trial.comparing import value_of
from tokenweir_policies.core.conversation import Choice, ToolCall


def calls(*arguments, text=""):
    return Choice(text, tuple(ToolCall(str(at), "f", each) for at, each in enumerate(arguments)))


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        (Choice("billing\n"), Choice(" billing"), True),
        (
            Choice('{"a": 1, "b": [2.0, "退款"]}'),
            Choice('{"b":[2,"\\u9000\\u6b3e"],"a":1e0}'),
            True,
        ),
        (Choice('```json\n{"a": 1}\n```'), Choice('```\n{"a":1}```'), True),
        (calls('{"a": 1}', '{"a": 2}', text="Looking."), calls('{"a":2}', '{"a":1}'), True),
        (Choice("billing"), Choice("Billing."), False),
        (Choice('{"a": 1}'), Choice('{"a": true}'), False),
        (Choice('{"a": 1}'), Choice('```json\n{"a": 1}\n```'), False),
        (Choice("[1, 2]"), Choice("[2, 1]"), False),
        (Choice("9" * 40), Choice("9" * 39 + "8"), False),
        (Choice("yes"), Choice('"yes"'), False),
        (Choice("yes"), Choice("yes", end="cut"), False),
        (Choice("if a:\n  b\nc"), Choice("if a:\n  b\n  c"), False),
        (calls('{"a": 1}'), calls('{"a": 1}', '{"a": 1}'), False),
    ],
)
def test_answers_are_compared_by_value(first, second, is_same):
    assert value_of(first).is_same(value_of(second)) == is_same


def test_only_prose_goes_to_a_judge():
    texts = (
        "not spam",
        "需要退款",
        '{"a": "' + "long " * 50 + '"}',
        "We are sorry that your parcel is late.",
    )
    assert [value_of(Choice(text)).is_free_text for text in texts] == [False, False, False, True]
