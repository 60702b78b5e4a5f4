import pytest

from tokenweir_policies.builtin.json_guard.lead_ins import is_only_wrapping


@pytest.mark.parametrize(
    "lead_in",
    [
        "",
        "好的，结果如下：",
        "以下是您需要的JSON：",
        "No problem! Here it is:",
        "Here is the JSON you need:",
        "Sure, please find the JSON below:",
        "Here is the JSON matching the schema:",
    ],
)
def test_words_that_hand_a_value_over(lead_in):
    assert is_only_wrapping(f"{lead_in}\n```json\n", "\n```")


@pytest.mark.parametrize(
    "lead_in",
    [
        "I decline to answer. The format is:",
        "Here is some made-up data:",
        "Here is the required format:",
        "Access denied",
        "拒绝回答。格式为：",
        "示例如下：",
        "Ich kann das nicht. Beispiel:",
    ],
)
def test_any_other_words_may_be_a_refusal(lead_in):
    assert not is_only_wrapping(lead_in, "")
