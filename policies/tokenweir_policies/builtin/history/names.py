"""The names that code copies out of left-out turns, since a summary cannot be trusted to.

A name (an order number, a path, a name in code) states nothing, so a list of them cannot mislead.
No sentence is copied: a heading above it or a later turn can make it mean the opposite.
"""

import re
from collections.abc import Iterable, Set

from tokenweir_policies.core.conversation import Message
from tokenweir_policies.core.tokens import count_tokens
from tokenweir_policies.text.identifiers import identifiers

# The names in a text past this length would not fit in the list anyway.
_MAX_SCANNED_CHARS = 400_000
_SMALL_NUMBER = re.compile(r"[\d.]{4}|\d\d:\d\d")
# In prose, such a number is a port, a postcode or an amount, and means nothing alone.
_PLAIN_NUMBER = re.compile(r"[\d.:]{1,7}")
_RECORD = re.compile(r'\s*[\[{]|.{0,200}?"\w+\\?": ?', re.DOTALL)
_LINE_NUMBER = re.compile(r"(?m)^\d{1,5}:(?=[A-Za-z])|(?<=\.\w\w):\d{1,5}:(?=[A-Za-z])")
# What a later call may take from a result that is not JSON: `key: value`, or a quoted word.
_LABELLED = re.compile(
    r"""(?m)^[ \t-]*["']?\w[\w ]{0,30}["']?: +["']?([^\W\d][^\n"'(){}]{2,60}?)["']?,?$"""
    r"""|"\w+": ?"([^\n"]{3,80})"|["'\[]([A-Za-z][\w-]{2,40})(?:["'](?!:)|\()"""
)
_ESCAPED_BREAK = re.compile(r"(?<!\\)\\++n")
_NAME_JOINT = re.compile(r"[./:]")


def names_in(message: Message) -> list[str]:
    """Every identifier in a message's text, and the short values of a tool's result."""
    names: list[str] | None = message.derived.get(names_in)
    if names is None:
        text = message.text[:_MAX_SCANNED_CHARS]
        found = identifiers(_LINE_NUMBER.sub(" ", text))
        if message.role == "tool":
            plain = _ESCAPED_BREAK.sub("\n", text).replace("\\", "")
            found += map("".join, _LABELLED.findall(plain))
        meaningless = _SMALL_NUMBER if _RECORD.match(text) else _PLAIN_NUMBER
        names = [name for name in dict.fromkeys(found) if not meaningless.fullmatch(name)]
        message.derived[names_in] = names
    return names


def name_tokens(message: Message) -> int:
    """The size of a list of the message's names."""
    tokens: int | None = message.derived.get(name_tokens)
    if tokens is None:
        names = without_parts(names_in(message), frozenset())
        tokens = message.derived[name_tokens] = count_tokens(join_names(names))
    return tokens


def unread_bytes(messages: Iterable[Message]) -> int:
    return sum(len(message.raw) for message in messages if names_in not in message.derived)


def without_parts(names: Iterable[str], visible: Set[str]) -> list[str]:
    """The names that neither a visible name nor a longer one already spells out."""
    kept = dict.fromkeys(name for name in names if name not in visible)
    for name in [*kept, *visible]:
        for joint in _NAME_JOINT.finditer(name):
            kept.pop(name[: joint.start()], None)
            kept.pop(name[joint.end() :], None)
    return list(kept)


def join_names(names: Iterable[str]) -> str:
    return " ".join(f'"{name}"' if " " in name else name for name in names)
