import json

import pytest

from tokenweir_policies.builtin.clean.tool_results import compact, keep_fields


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{ "a": 1.10, "b": 1e400, "c": 123456789012345678901234567890 }', '{"a":1.10,"b":1e400,"c":123456789012345678901234567890}'),
        (r'{"city": "\u5317\u4eac", "url": "a\/b"}', '{"city":"北京","url":"a/b"}'),
        ('{"code": "if x:\\n    y  = 1"}', '{"code":"if x:\\n    y  = 1"}'),
        ('{"body": "{ \\"a\\": 1 }"}', '{"body":"{ \\"a\\": 1 }"}'),
        ('[{"type": "text", "text": "{ \\"a\\": 1 }"}]', '[{"type":"text","text":{"a":1}}]'),
        ("[TextContent(type='text', text='{\\n  \"a\": \"it\\'s\"\\n}')]", "[TextContent(type='text', text={\"a\":\"it's\"})]"),
        ('{\n  "a": [\n    1,\n    "two  words",\n    "cut he', '{"a":[1,"two  words","cut he'),
        ('[\n  10,\n  20,\n  3... (truncated)', "[10,20,3... (truncated)"),
    ],
)  # fmt: skip
def test_data_is_compacted(text, expected):
    assert compact(text, "data") == expected


@pytest.mark.parametrize(
    "text",
    [
        "src/a.py:10:    x  = 1\nsrc/a.py:11:\ty = 2\n",
        "total 8\ndrwxr-xr-x  2 root root 4096 .\n-rw-r--r--  1 root root   12 a.txt\n",
        "def f():\n\n\n    return {'a':  1}\n",
        "{\n  int x = 1;\n  return  x;\n}\n",
        "[\n  1 2 3\n  4 5 6\n  7 8 9\n]",
        "blocks = [TextContent(type='text', text='{\"ok\": true}')]",
        '{"a": 1, "a": 2}',
        '{\n  "a": 1\n}\n{\n  "a": 2\n}\n',
        '{"a": 1} {"a": 2}',
        '{"half": "\\ud800" }',
        pytest.param("[ " * 5000 + "]" * 5000, id="deep"),
    ],
)
def test_anything_else_stays_verbatim(text):
    assert compact(text, "data") == text


@pytest.mark.parametrize("source", ["file", "shell"])
def test_json_from_a_file_or_a_shell_stays_verbatim(source):
    assert compact('{\n  "name": "app"\n}\n', source) == '{\n  "name": "app"\n}\n'


@pytest.mark.parametrize("source", ["data", "file", "shell"])
@pytest.mark.parametrize(
    "text", ["timeout = \x1b[31m30\x1b[m\x1b[32m60\x1b[m", "\x1b[31mFAILED\x1b[0m  twice\x1b[K"]
)
def test_colours_stay_since_they_can_carry_the_meaning(text, source):
    assert compact(text, source) == text


def test_listed_fields_are_kept_wherever_they_are():
    order = {"id": "A1", "notes": "x", "items": [{"sku": "S1", "blurb": "y"}], "refunds": []}
    text = json.dumps({"page": 1, "orders": [order]})
    assert json.loads(keep_fields(text, ["id", "items.sku", "refunds.amount"])) == {
        "orders": [{"id": "A1", "items": [{"sku": "S1"}], "refunds": []}]
    }


@pytest.mark.parametrize("text", ['{"error": "not found"}', "Service unavailable", "[]"])
def test_a_result_without_the_listed_fields_stays(text):
    assert keep_fields(text, ["id"]) == text
