"""Reads the usage from a reply of any API, without parsing the rest of it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from tokenweir.apis.raw_json import JSON_ERRORS, decode_leniently
from tokenweir.vendors.profiles import USAGE_FIELDS
from tokenweir_policies.core.costs import Usage

Paths = Sequence[Sequence[Sequence[str]]]
"""For each count of a `Usage`, the places to look."""


class ReportedUsage(NamedTuple):
    """The usage, model, service tier and tool calls that a reply reports."""

    reported: dict[str, Any] | None = None
    """The reply's `usage`, in the vendor's format."""
    service_tier: str | None = None
    tools: tuple[str, ...] = ()
    is_cut: bool = False
    is_estimate: bool = False
    model: str | None = None
    """The model that answered, as the vendor names it."""
    hosted_tools: dict[str, Any] | None = None
    """A Responses reply's `tool_usage`, with the number of each hosted tool's `calls`, and the
    `image_model`."""


class _Named(msgspec.Struct, gc=False):
    type: str | None = None
    name: str | None = None


class _Item(_Named, gc=False):
    action: Any = None


class _Tool(msgspec.Struct, gc=False):
    type: Any = None
    model: Any = None


class _Call(msgspec.Struct, gc=False):
    function: _Named | None = None
    custom: _Named | None = None


class _Message(msgspec.Struct, gc=False):
    tool_calls: list[_Call] | None = None


class _Choice(msgspec.Struct, gc=False):
    message: _Message | None = None
    finish_reason: str | None = None


class _ReplyFields(msgspec.Struct, gc=False):
    usage: dict[str, Any] | None = None
    service_tier: str | None = None
    choices: list[_Choice] | None = None
    output: list[_Item] | None = None
    content: list[_Named] | str | None = None
    stop_reason: Any = None
    model: Any = None
    tool_usage: Any = None
    tools: msgspec.Raw = msgspec.Raw(b"[]")
    status: str | int | None = None
    response: "_ReplyFields | None" = None
    """In the last event of a Responses stream."""


# Objects nest three deep in `usage`; one more level is spare.
_OBJECT = rb"\{(?:[^{}]++|" * 3 + rb"\{[^{}]*+\}" + rb")*+\}" * 3
_BILLING_FIELD = re.compile(rb'"(?:tool_)?usage"\s*:\s*%b|"service_tier"\s*:\s*"\w+"' % _OBJECT)
_HOSTED_CALLS = frozenset(
    ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call")
)
_FREE_WEB_ACTIONS = ("open_page", "find", "find_in_page")
_ANTHROPIC_READ, _ANTHROPIC_WRITE = "cache_read_input_tokens", "cache_creation_input_tokens"
_decode = msgspec.json.Decoder(_ReplyFields).decode
_decode_tools = msgspec.json.Decoder(list[_Tool]).decode


def read_usage_report(reply: bytes) -> ReportedUsage:
    """From a whole reply or one event of a stream."""
    try:
        parsed = decode_leniently(_decode, reply)[0]
    except JSON_ERRORS:
        return ReportedUsage()
    parsed = parsed.response or parsed
    tools = [item.name for item in parsed.output if item.name] if parsed.output else []
    if isinstance(parsed.content, list):
        tools += [each.name for each in parsed.content if each.type == "tool_use" and each.name]
    is_cut = parsed.status == "incomplete" or parsed.stop_reason == "max_tokens"
    for choice in parsed.choices or ():
        is_cut |= choice.finish_reason == "length"
        for call in (choice.message and choice.message.tool_calls) or ():
            if (tool := call.function or call.custom) and tool.name:
                tools.append(tool.name)
    model = parsed.model if type(parsed.model) is str else None
    hosted = _hosted_tools(parsed) if parsed.output or parsed.tool_usage else None
    return ReportedUsage(
        parsed.usage, parsed.service_tier, tuple(tools), is_cut, False, model, hosted
    )


def _hosted_tools(reply: _ReplyFields) -> dict[str, Any] | None:
    hosted = reply.tool_usage if type(reply.tool_usage) is dict else {}
    calls = [
        item.type
        for item in reply.output or ()
        if item.type in _HOSTED_CALLS
        and not (type(item.action) is dict and item.action.get("type") in _FREE_WEB_ACTIONS)
    ]
    if calls:
        hosted["calls"] = dict(Counter(calls))
    if "image_generation_call" in calls:
        with suppress(*JSON_ERRORS):
            for tool in _decode_tools(reply.tools):
                if tool.type == "image_generation":
                    hosted["image_model"] = tool.model
    return hosted or None


def read_usage_tail(tail: bytes) -> ReportedUsage:
    """From the end of a reply that may have been too large to keep."""
    report = read_usage_report(tail)
    if not report.reported and (found := _BILLING_FIELD.findall(tail)):
        last = {field.partition(b":")[0].rstrip(): field for field in found}
        return read_usage_report(b"{%b}" % b",".join(last.values()))
    return report


def usage_paths(own: Mapping[Any, str]) -> Paths:
    listed = [[own[name]] if name in own else USAGE_FIELDS[name] for name in Usage._fields]
    return [[path.split(".") for path in paths] for paths in listed]


KNOWN_PATHS = usage_paths({})


def read_usage(reported: dict[str, Any] | None, paths: Paths = KNOWN_PATHS) -> Usage | None:
    """Normalizes the counts so that no token is billed twice. None if no input is reported."""
    if not reported:
        return None
    input, cached, written, output, reasoning = [count_at(reported, each) for each in paths]
    total = count_at(reported, [["total_tokens"]])
    if _ANTHROPIC_READ in reported or _ANTHROPIC_WRITE in reported:
        is_anthropics_form = "prompt_tokens" not in reported and not (cached or written)
        cached = cached or count_at(reported, [[_ANTHROPIC_READ]])
        written = written or count_at(reported, [[_ANTHROPIC_WRITE]])
        # Anthropic's input leaves the cache out. A gateway that copies these two fields usually
        # counts them in its input, unless the figures show otherwise.
        if is_anthropics_form or cached > input or total == input + cached + written + output:
            input += cached + written
        elif cached + written > input:
            input += written
    cached = cached or count_at(reported, [["cached_tokens"]])
    # Rerankers report only a total. Gemini leaves thinking out of its output, and bills it.
    input = input or total - output
    if input <= 0:
        return None
    cached, output = min(input, cached), max(output, total - input)
    return Usage(input, cached, min(written, input - cached), output, min(output, reasoning))


def count_at(reported: Mapping[str, Any], paths: Sequence[Sequence[str]]) -> int:
    """The first plausible count at any of `paths`, or 0."""
    for path in paths:
        if value := reported.get(path[0]):
            for name in path[1:]:
                value = value.get(name) if type(value) is dict else None
            if value and type(value) in (int, float) and 0 < value < 2**31:
                return int(value)
    return 0


def add_usage(usage: Any, others: Sequence[Any]) -> Any:
    """The sum of several calls' `usage`, field by field, whatever the vendor calls its counts."""
    if type(usage) in (int, float):
        return usage + sum(each for each in others if type(each) in (int, float))
    if type(usage) is list:
        return [item for each in (*others, usage) if type(each) is list for item in each]
    parts = [each for each in (usage, *others) if isinstance(each, dict)]
    if not parts:
        return usage
    names = dict.fromkeys(name for part in parts for name in part)
    values = {name: [part[name] for part in parts if part.get(name) is not None] for name in names}
    return {name: add_usage(each[0], each[1:]) if each else None for name, each in values.items()}
