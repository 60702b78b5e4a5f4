"""A chat request's parameters, as Anthropic's."""

import functools
import hashlib
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from msgspec import Raw

from tokenweir.apis.raw_json import encode, split_array
from tokenweir.apis.replies import UNREADABLE
from tokenweir.apis.request_fields import shared_options
from tokenweir.apis.translate import markers
from tokenweir.apis.translate.content_to_messages import Turn, translate_messages
from tokenweir.apis.translate.effort_to_thinking import may_think_on_a_budget, thinking_switches
from tokenweir.apis.translate.markers import Block
from tokenweir.apis.translate.strict_schema import strict_schema
from tokenweir.apis.translate.translator import Target
from tokenweir.apis.values import count_of, mapping, parse
from tokenweir.http.errors import ApiError, bad_request
from tokenweir.vendors.profiles import MessagesRules
from tokenweir_policies.core.conversation import Options
from tokenweir_policies.core.traits import ModelTraits

_SAME_IN_BOTH = frozenset(
    "model stream cache_control output_config inference_geo temperature top_p top_k".split()
)
_TRANSLATED = frozenset(
    "max_tokens max_completion_tokens stop tool_choice parallel_tool_calls response_format "
    "reasoning_effort thinking user safety_identifier prompt_cache_options".split()
)
# These do not affect the answer.
_IGNORED = frozenset(
    "stream_options metadata store prediction prompt_cache_key prompt_cache_retention".split()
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
_JSON_ONLY = "Reply with one JSON object and nothing else."
_FORCED = ("any", "tool")
# The least room beside a thinking budget, which is part of the cap.
_ANSWER_TOKENS = 4096


class Draft(NamedTuple):
    """A translated request whose turns may still be given their thinking."""

    fields: dict[str, Any]
    system: list[Block]
    turns: list[Turn]
    setup: bytes
    """Identifies the tools and the system blocks, without their markers."""
    note: str
    """An instruction for this request alone, which has to come last to keep the prefix."""
    tool_markers: int


class _Tools(NamedTuple):
    listed: Raw | None
    names: frozenset[str]
    digest: bytes
    marker_count: int


def translate(fields: Mapping[str, Raw], target: Target) -> Draft:
    try:
        given = {n: parse(raw) for n, raw in fields.items() if n not in ("messages", "tools")}
        given = {
            name: value
            for name, value in given.items()
            if value is not None and name not in _IGNORED and value not in _NEUTRAL.get(name, ())
        }
        for name in [name for name in given if not _is_supported(name, given[name], target)]:
            _drop(name, given, target.droppable)
        return _draft(given, fields, target)
    except UNREADABLE as error:
        raise bad_request(f"The request cannot be translated for Anthropic: {error!r}.") from None


def finish(draft: Draft) -> dict[str, Any]:
    request, turns = draft.fields, draft.turns
    if _has_budget(request) and not may_think_on_a_budget(turns):
        del request["thinking"]
    used = draft.tool_markers + (markers.MARKER in request)
    markers.drop_surplus([draft.system, *(turn.blocks for turn in turns)], used)
    request["messages"] = [{"role": t.role, "content": t.thinking + t.blocks} for t in turns]
    return request | {"system": draft.system} if draft.system else request


def _is_supported(name: str, value: Any, target: Target) -> bool:
    if name == "temperature":
        return bool(value <= target.profile.traits.max_temperature)
    if name == "reasoning_effort" and name in target.droppable:
        return target.profile.messages.effort_as == "effort"
    return name in _SAME_IN_BOTH or name in _TRANSLATED


def _drop(name: str, fields: dict[str, Any], droppable: Collection[str]) -> None:
    if name not in droppable:
        raise _unsupported(name)
    fields.pop(name, None)


def _unsupported(name: str) -> ApiError:
    message = (
        f"This Anthropic model does not support `{name}` as given, or not beside the request's "
        "other parameters. Leave it out, or have an operator add it to the upstream's "
        "`drop_params`."
    )
    return ApiError(400, "unsupported_parameter", message, name)


def _draft(given: dict[str, Any], fields: Mapping[str, Raw], target: Target) -> Draft:
    traits, rules = target.profile.traits, target.profile.messages
    request = {name: value for name, value in given.items() if name in _SAME_IN_BOTH}
    budget = count_of(mapping(given.get("thinking")).get("budget_tokens")) or 0
    default_cap = max(rules.default_cap, budget + _ANSWER_TOKENS)
    cap = given.get("max_completion_tokens", given.get("max_tokens", default_cap))
    request["max_tokens"] = count_of(cap) or cap
    system, turns = translate_messages(
        split_array(fields["messages"]), takes_later_system=traits.takes_later_system
    )
    if turns and turns[-1].role == "assistant" and not traits.takes_prefill:
        message = "This Anthropic model cannot continue a reply, so the last message must not be "
        raise bad_request(message + "the assistant's.", "messages")
    options = shared_options(given, mapping(given.get("response_format")))
    output = dict(request.get("output_config", {}))
    if options.schema and (schema := strict_schema(parse(options.schema), rules)):
        output["format"] = {"type": "json_schema", "schema": schema}
    elif options.wants_json:
        system.append(_json_instruction(given["response_format"], options, target.droppable))
    thinking, effort = thinking_switches(given, request["max_tokens"], target.profile)
    user = given.get("safety_identifier") or given.get("user")
    tools = _tools(bytes(fields.get("tools", b"null")), rules, "strict" in target.droppable)
    caching = given.get("prompt_cache_options")
    if caching is not None and caching.get("mode") != "explicit":
        request.setdefault(markers.MARKER, markers.EPHEMERAL)  # both mark the end of the prompt
    optional = {
        "thinking": thinking,
        "output_config": output | {"effort": effort} if effort else output,
        "stop_sequences": _stop_sequences(given.get("stop"), traits, target.droppable),
        # Anthropic refuses an id that looks like an email address.
        "metadata": user and {"user_id": hashlib.sha256(user.encode()).hexdigest()},
        "tools": tools.listed,
        "tool_choice": tools.listed and _tool_choice(given, options, target),
    }
    request |= {name: value for name, value in optional.items() if value}
    if _has_budget(request) and request.get("tool_choice", {}).get("type") in _FORCED:
        del request["thinking"]  # the model does one or the other, and the client needs the call
    _fit_sampling(request, traits, target.droppable)
    setup = tools.digest + encode(list(map(markers.unmarked, system)))
    note = _subset_note(request, options, tools)
    return Draft(request, system, turns, setup, note, tools.marker_count)


def _has_budget(request: dict[str, Any]) -> bool:
    return "thinking" in request and request["thinking"]["type"] == "enabled"


def _fit_sampling(request: dict[str, Any], traits: ModelTraits, droppable: Collection[str]) -> None:
    is_thinking = request.get("thinking", {}).get("type") in ("enabled", "adaptive")
    rivals = [name for name in traits.exclusive_sampling if name in request]
    if len(rivals) > 1 and rivals[0] in droppable and rivals[1] not in droppable:
        del request[rivals[0]]
    for name in traits.refused_among(request, is_thinking=is_thinking):
        _drop(name, request, droppable)


def _stop_sequences(stop: Any, traits: ModelTraits, droppable: Collection[str]) -> list[str]:
    given = list(filter(None, [stop] if isinstance(stop, str) else stop or ()))
    taken = {"any": given, "not_blank": list(filter(str.strip, given)), "none": []}
    if taken[traits.stop_sequences] != given and "stop" not in droppable:
        raise _unsupported("stop")
    return taken[traits.stop_sequences]


def _json_instruction(form: dict[str, Any], options: Options, droppable: Collection[str]) -> Block:
    """For `json_object`, and for a schema that the model cannot enforce."""
    if not options.schema:
        return {"type": "text", "text": _JSON_ONLY}
    if mapping(form.get("json_schema")).get("strict") and "strict" not in droppable:
        raise _not_strict("response_format")
    return {"type": "text", "text": f"{_JSON_ONLY} Its schema: {options.schema.decode()}"}


def _not_strict(name: str) -> ApiError:
    message = (
        f"This Anthropic model cannot enforce the schema in `{name}`: it is recursive or has an "
        "object of arbitrary keys, or the model has no structured output. Leave out `strict`, or "
        "have an operator add `strict` to the upstream's `drop_params`."
    )
    return ApiError(400, "unsupported_parameter", message, name)


def _tool_choice(given: dict[str, Any], options: Options, target: Target) -> dict[str, Any] | None:
    if options.tool_choice == "none":
        return {"type": "none"}
    choice: dict[str, Any] = {"type": "auto"}
    if options.tool_choice == "required" and not target.profile.traits.takes_forced_tools:
        _drop("tool_choice", given, target.droppable)
    elif options.tool_choice == "required":
        names = options.named_tools
        choice = {"type": "tool", "name": names[0]} if len(names) == 1 else {"type": "any"}
    if given.get("parallel_tool_calls") is False:
        choice["disable_parallel_tool_use"] = True
    return None if choice == {"type": "auto"} else choice


def _subset_note(request: dict[str, Any], options: Options, tools: _Tools) -> str:
    """Anthropic has no `allowed_tools`, and a shorter list of tools would change the prefix."""
    is_settled = request.get("tool_choice", {}).get("type") in ("tool", "none")
    if is_settled or not options.named_tools or tools.names.issubset(options.named_tools):
        return ""
    return f"In your next reply, call no tool other than: {', '.join(options.named_tools)}."


@functools.lru_cache(16)
def _tools(listed: bytes, rules: MessagesRules, may_drop_strict: bool) -> _Tools:
    tools: list[Block] = []
    for each in parse(listed) or ():
        if each.get("type", "function") != "function":
            raise bad_request("Only function tools can be sent to Anthropic.", "tools")
        function = each["function"]
        schema = {"type": "object", **(function.get("parameters") or {})}
        tool: Block = {
            name: function[name] for name in ("name", "description") if function.get(name)
        }
        if function.get("strict"):
            if strict := strict_schema({"properties": {}} | schema, rules):
                tool["strict"], schema = True, strict
            elif not may_drop_strict:
                raise _not_strict("tools")
        tools.append(tool | {"input_schema": schema} | markers.marker_of(each))
    return _Tools(
        Raw(encode(tools)) if tools else None,
        frozenset(tool["name"] for tool in tools),
        hashlib.sha256(encode(list(map(markers.unmarked, tools)))).digest(),
        sum(markers.MARKER in tool for tool in tools),
    )
