"""Reads the usage from a reply of any API, without parsing the rest of it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from tokenweir.apis.raw_json import JSON_ERRORS, decode_leniently
from tokenweir.vendors.profiles import USAGE_FIELDS
from tokenweir_policies.core.costs import Usage

Paths = Sequence[Sequence[Sequence[str]]]
"""For each count of a `Usage`, the places to look."""


class ReportedUsage(NamedTuple):
    """The usage, service tier and tool calls that a reply reports."""

    reported: dict[str, Any] | None = None
    """The reply's `usage`, in the vendor's format."""
    service_tier: str | None = None
    tools: tuple[str, ...] = ()
    is_cut: bool = False
    is_estimate: bool = False


class _Named(msgspec.Struct, gc=False):
    type: str | None = None
    name: str | None = None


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
    output: list[_Named] | None = None
    status: str | int | None = None
    response: "_ReplyFields | None" = None
    """In the last event of a Responses stream."""


_USAGE_OBJECT = re.compile(rb'"usage"\s*:\s*\{(?:[^{}]|\{[^{}]*\})*\}')
_decode = msgspec.json.Decoder(_ReplyFields).decode


def read_usage_report(reply: bytes) -> ReportedUsage:
    """From a whole reply or one event of a stream."""
    try:
        parsed = decode_leniently(_decode, reply)[0]
    except JSON_ERRORS:
        return ReportedUsage()
    parsed = parsed.response or parsed
    tools = [item.name for item in parsed.output if item.name] if parsed.output else []
    is_cut = parsed.status == "incomplete"
    for choice in parsed.choices or ():
        is_cut |= choice.finish_reason == "length"
        for call in (choice.message and choice.message.tool_calls) or ():
            if (tool := call.function or call.custom) and tool.name:
                tools.append(tool.name)
    return ReportedUsage(parsed.usage, parsed.service_tier, tuple(tools), is_cut)


def read_usage_tail(tail: bytes) -> ReportedUsage:
    """From the end of a reply that may have been too large to keep."""
    report = read_usage_report(tail)
    if not report.reported and (found := _USAGE_OBJECT.findall(tail)):
        return read_usage_report(b"{%b}" % found[-1])
    return report


def usage_paths(own: Mapping[Any, str]) -> Paths:
    listed = [[own[name]] if name in own else USAGE_FIELDS[name] for name in Usage._fields]
    return [[path.split(".") for path in paths] for paths in listed]


KNOWN_PATHS = usage_paths({})


def read_usage(reported: dict[str, Any] | None, paths: Paths = KNOWN_PATHS) -> Usage | None:
    """Normalizes the counts so that no token is billed twice. None if no input is reported."""
    if not reported:
        return None
    input, cached, written, output, reasoning = [_count(reported, each) for each in paths]
    if "prompt_tokens" not in reported and not (cached or written):
        # Anthropic's input leaves these out.
        cached = _count(reported, [["cache_read_input_tokens"]])
        written = _count(reported, [["cache_creation_input_tokens"]])
        input += cached + written
    total = _count(reported, [["total_tokens"]])
    # Rerankers report only a total. Gemini leaves thinking out of its output, and bills it.
    input = input or total - output
    if input <= 0:
        return None
    cached, output = min(input, cached), max(output, total - input)
    return Usage(input, cached, min(written, input - cached), output, min(output, reasoning))


def _count(reported: dict[str, Any], paths: Sequence[Sequence[str]]) -> int:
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
    parts = [each for each in (usage, *others) if isinstance(each, dict)]
    if not parts:
        return usage
    names = dict.fromkeys(name for part in parts for name in part)
    values = {name: [part[name] for part in parts if part.get(name) is not None] for name in names}
    return {name: add_usage(each[0], each[1:]) if each else None for name, each in values.items()}
