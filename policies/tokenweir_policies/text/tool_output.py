"""Tells what kind of thing a tool returned."""

import re
from typing import Literal

from tokenweir_policies.core.conversation import Message, ToolCall

Source = Literal["file", "shell", "data"]

_FILE_WORDS = frozenset(
    "file files filename filepath path paths read cat view open editor blob uri 文件".split()
)
_SHELL_WORDS = frozenset(
    "bash sh shell powershell terminal console cmd command commands exec script stdout "
    "python repl interpreter grep ssh kubectl docker 命令".split()
)
_INSTRUCTION_WORDS = frozenset(
    "skill skills plan plans planner planning todo todos todowrite todoread instruction "
    "instructions rule rules policy policies guideline guidelines guidance playbook runbook sop "
    "prompt prompts memory memories ask human clarify clarification question questions input "
    "feedback approval elicit elicitation".split()
)
_INSTRUCTION_WORDS_ZH = ("技能", "计划", "规则", "指令")
_INSTRUCTION_FILE = re.compile(
    r"(?i)\b(?:skill|agents?|claude|gemini|contributing|conventions|plan|todo|tasks?|spec|rules"
    r"|instructions)\.(?:mdc?|txt)\b|\.(?:cursor|cline|windsurf)rules\b|\b(?:skills|rules)/"
)
_MAX_PATH_CHARS = 500
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|文件|命令")
_ARGUMENT_NAME = re.compile(r'"([^"\\]{1,40})"\s*:')
_JSON_FILE = re.compile(r"\.(?:json[lc5]?|ipynb|geojson|lock|har|map)\b", re.IGNORECASE)
_PROGRAM_ARGUMENT = re.compile(r'"(?:code|source)"\s*:\s*"[^"]{0,200}(?:\(|\\n)')
_PRINTS_FILE = re.compile(r"\b(?:cat|nl|head|sed -n) [^<>]")
_OBSERVATION = re.compile(
    r"\s*(?:<(?:returncode|output|stdout|observation|(?:tool|function)_(?:result|response|output)s?)\b"
    r"|observation:)",
    re.IGNORECASE,
)


def source_of(call: ToolCall | None) -> Source:
    """What kind of thing a call returns, judged from its name and its arguments' names."""
    if call is None:
        return "file"
    words = _words_of(call)
    if words & _SHELL_WORDS or _PROGRAM_ARGUMENT.search(call.arguments):
        return "shell"
    if words & _FILE_WORDS or _JSON_FILE.search(call.arguments):
        return "file"
    return "data"


def shows_file(call: ToolCall | None) -> bool:
    """Also true of an editor's `view` command, and of `cat` in a shell."""
    return call is None or bool(
        _words_of(call) & _FILE_WORDS or _PRINTS_FILE.search(call.arguments)
    )


def gives_instructions(call: ToolCall) -> bool:
    """Whether the result is a skill, a plan, a set of rules or a person's answer."""
    if not _INSTRUCTION_WORDS.isdisjoint(map(str.lower, _NAME_WORD.findall(call.name))):
        return True
    return any(word in call.name for word in _INSTRUCTION_WORDS_ZH) or bool(
        _INSTRUCTION_FILE.search(call.arguments, 0, _MAX_PATH_CHARS)
    )


def _words_of(call: ToolCall) -> set[str]:
    names = " ".join((call.name, *_ARGUMENT_NAME.findall(call.arguments)))
    return {word.lower() for word in _NAME_WORD.findall(names)}


def is_tool_output(message: Message) -> bool:
    """Agents without tool calling hand the model a program's output in a user message."""
    if message.role == "user":
        return _OBSERVATION.match(message.text) is not None
    return message.role == "tool"
