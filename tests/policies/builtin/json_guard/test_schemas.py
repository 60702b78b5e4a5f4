import json

import pytest

from tokenweir_policies.builtin.json_guard.schemas import Schema

LINE = {
    "type": "object",
    "properties": {"qty": {"type": "integer"}, "sku": {"type": "string"}},
}
ORDER = {
    "type": "object",
    "properties": {
        "orderId": {"type": "string"},
        "status": {"anyOf": [{"enum": ["in_transit", "done"]}, {"type": "null"}]},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
    },
    "required": ["orderId"],
    "$defs": {"line": LINE},
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{ "orderId": "1" }', '{ "orderId": "1" }'),
        ('{"order_id": 12345678901234567890123}', '{"orderId":"12345678901234567890123"}'),
        ('{"orderId": "1", "status": "In Transit"}', '{"orderId":"1","status":"in_transit"}'),
        (
            '{"orderId": "1", "lines": [{"qty": "2", "sku": 1.10}]}',
            '{"orderId":"1","lines":[{"qty":2,"sku":"1.10"}]}',
        ),
        ('{"orderId": "1", "lines": [{"qty": "007"}]}', None),
        ('{"orderId": "1", "status": "lost"}', None),
        ('{"status": "done"}', None),
    ],
)
def test_only_what_the_schema_settles_is_mended(text, expected):
    assert Schema(json.dumps(ORDER).encode()).coerce(text) == expected


async def test_a_remote_reference_is_never_fetched(vendor, tmp_path):
    (tmp_path / "schema.json").write_text("false")
    for target in (f"{vendor.url}/schema.json", (tmp_path / "schema.json").as_uri()):
        assert Schema(json.dumps({"$ref": target}).encode()).coerce("{}") == "{}"
    assert vendor.received == []


@pytest.mark.parametrize("schema", ['{"$ref": "#"}', '{"type": 5}', '{"allOf": [{"$ref": "#"}]}'])
def test_a_senseless_schema_breaks_nothing(schema):
    assert Schema(schema.encode()).coerce('{"a": 1}') == '{"a": 1}'
