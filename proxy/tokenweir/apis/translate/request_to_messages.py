"""A chat request's parameters, as Anthropic's."""

import functools
import re
from collections.abc import Collection, Mapping
from typing import Any

from msgspec import Raw

from tokenweir.apis.raw_json import encode, split_array
from tokenweir.apis.replies import UNREADABLE
from tokenweir.apis.requests import mapping, parse, shared_options
from tokenweir.apis.translate.content_to_messages import translate_messages
from tokenweir.http.errors import ApiError, bad_request
from tokenweir_policies.core.conversation import Options

_SAME_IN_BOTH = frozenset(
    "model stream thinking cache_control output_config inference_geo temperature top_p "
    "top_k".split()
)
_TRANSLATED = frozenset(
    "max_tokens max_completion_tokens stop tool_choice parallel_tool_calls response_format "
    "reasoning_effort user safety_identifier".split()
)
# These do not affect the answer.
_IGNORED = frozenset(
    "stream_options metadata store prediction prompt_cache_key prompt_cache_retention "
    "prompt_cache_options".split()
)
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "temperature": (1,),
    "top_p": (1,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "logit_bias": ({},),
    "modalities": (["text"],),
    "verbosity": ("medium",),
    "service_tier": ("auto", "default"),
}
_SAMPLING = ("temperature", "top_p", "top_k")
_REFUSES_SAMPLING = re.compile(r"claude-[a-z]+-(?:4-[7-9]\b|[5-9])")
_HAS_LONG_OUTPUT = re.compile(r"claude-[a-z]+-[4-9]")
_JSON_ONLY = {"type": "text", "text": "Reply with one JSON object and nothing else."}
# Anthropic's structured output refuses these keywords, so they move to the description.
_UNENFORCED = (
    "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength minItems "
    "maxItems uniqueItems"
).split()


def translate(fields: Mapping[str, Raw], dropped: Collection[str]) -> dict[str, Any]:
    try:
        given = {n: parse(raw) for n, raw in fields.items() if n not in ("messages", "tools")}
        given = {
            name: value
            for name, value in given.items()
            if value is not None and name not in _IGNORED and value not in _NEUTRAL.get(name, ())
        }
        for name in [name for name in given if not _is_supported(name, given)]:
            if name not in dropped:
                raise _unsupported(name)
            del given[name]
        return _request(given, fields)
    except UNREADABLE as error:
        raise bad_request(f"The request cannot be translated for Anthropic: {error!r}.") from None


def _is_supported(name: str, given: dict[str, Any]) -> bool:
    if name in _SAMPLING and _REFUSES_SAMPLING.search(given["model"]):
        return False
    return given[name] <= 1 if name == "temperature" else name in _SAME_IN_BOTH | _TRANSLATED


def _unsupported(name: str) -> ApiError:
    message = (
        f"This Anthropic model does not support `{name}` as given. Leave it out, or have an "
        "operator add it to the upstream's `drop_params`."
    )
    return ApiError(400, "unsupported_parameter", message, name)


def _request(given: dict[str, Any], fields: Mapping[str, Raw]) -> dict[str, Any]:
    request = {name: value for name, value in given.items() if name in _SAME_IN_BOTH}
    default_cap = 32_000 if _HAS_LONG_OUTPUT.search(given["model"]) else 4096
    request["max_tokens"] = given.get("max_completion_tokens", given.get("max_tokens", default_cap))
    system, request["messages"] = translate_messages(split_array(fields["messages"]))
    options = shared_options(given, mapping(given.get("response_format")))
    output = dict(request.get("output_config", {}))
    if options.schema:
        output["format"] = {"type": "json_schema", "schema": _strict_schema(parse(options.schema))}
    elif options.wants_json:
        system.append(_JSON_ONLY)
    if (effort := given.get("reasoning_effort")) == "none":
        request.setdefault("thinking", {"type": "disabled"})
    elif effort:
        output["effort"] = "low" if effort == "minimal" else effort
    stop, user = given.get("stop"), given.get("safety_identifier") or given.get("user")
    optional = {
        "system": system,
        "output_config": output,
        "stop_sequences": [stop] if isinstance(stop, str) else stop,
        "metadata": user and {"user_id": user},
    }
    is_subset = mapping(given.get("tool_choice")).get("type") == "allowed_tools"
    allowed = options.named_tools if is_subset else ()
    if tools := _tools(bytes(fields.get("tools", b"null")), allowed):
        optional |= {"tools": tools, "tool_choice": _tool_choice(given, options)}
    return request | {name: value for name, value in optional.items() if value}


def _tool_choice(given: dict[str, Any], options: Options) -> dict[str, Any] | None:
    if options.tool_choice == "none":
        return {"type": "none"}
    choice: dict[str, Any] = {"type": "any" if options.tool_choice == "required" else "auto"}
    if options.tool_choice == "required" and len(options.named_tools) == 1:
        choice = {"type": "tool", "name": options.named_tools[0]}
    if given.get("parallel_tool_calls") is False:
        choice["disable_parallel_tool_use"] = True
    return None if choice == {"type": "auto"} else choice


@functools.lru_cache(16)
def _tools(listed: bytes, allowed: tuple[str, ...]) -> Raw | None:
    tools = []
    for each in parse(listed) or ():
        if each.get("type", "function") != "function":
            raise bad_request("Only function tools can be sent to Anthropic.", "tools")
        function = each["function"]
        schema = {"type": "object", **(function.get("parameters") or {})}
        tool = {
            name: function[name] for name in ("name", "description", "strict") if function.get(name)
        }
        tool["input_schema"] = _strict_schema(schema) if function.get("strict") else schema
        if not allowed or tool["name"] in allowed:
            tools.append(tool | {key: each[key] for key in each if key == "cache_control"})
    return Raw(encode(tools)) if tools else None


def _strict_schema(schema: Any) -> Any:
    """A schema in the subset that Anthropic enforces."""
    if isinstance(schema, list):
        return list(map(_strict_schema, schema))
    if not isinstance(schema, dict):
        return schema
    strict: dict[str, Any] = {}
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions"):
            strict[key] = {name: _strict_schema(inner) for name, inner in value.items()}
        elif key in ("items", "anyOf", "allOf", "oneOf"):
            strict["anyOf" if key == "oneOf" else key] = _strict_schema(value)
        elif key not in (*_UNENFORCED, "$schema"):
            strict[key] = value
    if "properties" in schema:
        strict.setdefault("additionalProperties", False)
    if bounds := ", ".join(f"{key} {schema[key]}" for key in _UNENFORCED if key in schema):
        strict["description"] = f"{schema.get('description', '')} ({bounds})".lstrip()
    return strict
