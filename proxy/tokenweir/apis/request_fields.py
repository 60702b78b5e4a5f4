"""Reads and sets a request's tools and options, where the dialects agree on their format."""

from typing import Any

from msgspec import Raw

from tokenweir.apis.raw_json import encode, read_field, split_object
from tokenweir.apis.values import mapping, typed
from tokenweir_policies.core.conversation import Options, Tool
from tokenweir_policies.core.traits import ModelTraits


def read_tool(raw: Raw) -> Tool:
    fields = split_object(raw) if bytes(raw).startswith(b"{") else {}
    kind = read_field(fields, "type", str)
    is_function = kind in ("function", None)
    inner = read_field(fields, "function" if is_function else "custom", dict[str, Raw]) or fields
    schema = (
        bytes(inner.get("parameters") or inner.get("input_schema") or b"{}")
        if is_function
        else None
    )
    is_clients = is_function or kind == "custom"
    name = read_field(inner, "name", str) or "" if is_clients else ""
    return Tool(name, schema, bool(read_field(fields, "defer_loading", bool)))


def shared_options(values: dict[str, Any], output_format: dict[str, Any]) -> Options:
    """The options that have the same format in both APIs."""
    choice = values.get("tool_choice", values.get("function_call", "auto"))
    allowed = mapping(mapping(choice).get("allowed_tools", choice))
    mode = allowed.get("mode", "required") if isinstance(choice, dict) else choice
    named = [mapping(each) for each in typed(allowed.get("tools"), list) or [choice]]
    names = [
        mapping(each.get("function") or each.get("custom") or each).get("name") for each in named
    ]
    schema = mapping(output_format.get("json_schema", output_format)).get("schema")
    temperature = values.get("temperature")
    return Options(
        has_stop=bool(values.get("stop")),
        service_tier=typed(values.get("service_tier"), str),
        has_side_effects=values.get("store") is True or bool(values.get("mcp_servers")),
        is_stream=values.get("stream") is True,
        temperature=temperature if type(temperature) in (int, float) else None,
        effort=typed(mapping(values.get("reasoning")).get("effort"), str),
        needs_model=output_format.get("type") not in (None, "text", "json_object", "json_schema"),
        wants_json=output_format.get("type") in ("json_object", "json_schema"),
        schema=encode(schema) if isinstance(schema, dict) else None,
        tool_choice=mode if mode in ("auto", "none") else "required",
        named_tools=tuple(name for name in names if isinstance(name, str)),
    )


def own_call_effort(traits: ModelTraits) -> str | None:
    """The effort for the proxy's own calls, whose cap a model could otherwise spend on thinking."""
    return traits.nearest_effort("low") if traits.efforts and traits.thinks_at(None) else None


def set_field(fields: dict[str, Any], path: str, value: object) -> None:
    """Sets a field such as `reasoning.effort`. None removes it."""
    name, _, inner_name = path.partition(".")
    if inner_name:
        inner: dict[str, Any] = read_field(fields, name, dict[str, Raw]) or {}
        set_field(inner, inner_name, value)
        value = Raw(encode(inner)) if inner else None
    if value is None:
        fields.pop(name, None)
    else:
        fields[name] = value
