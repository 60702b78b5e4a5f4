"""Quotes turns inside another message, so that who said what can be neither lost nor forged."""

import re
from html import escape

from tokenweir_policies.core.conversation import Message

_OUR_TAGS = re.compile(
    r"<(?=\s*+/?\s*+(?:earlier_conversation|quoted_turns|turn\b))", re.IGNORECASE
)


def as_text(text: str) -> str:
    """The text, with nothing in it that could open or close one of our tags."""
    return _OUR_TAGS.sub("&lt;", text)


def wrap(tag: str, heading: str, *parts: str) -> str:
    """`parts` must come from `as_text` or `quote_turn`."""
    return "\n".join([f"<{tag}>", heading, *parts, f"</{tag}>"])


def turn_number(index: int) -> int:
    return index + 1


def full_text(message: Message) -> str:
    return message.text + "".join(f" [calls {c.name} {c.arguments}]" for c in message.calls)


def quote_turn(index: int, message: Message, text: str) -> str:
    name = f' name="{escape(message.name)}"' if message.name else ""
    return f"<turn {turn_number(index)} {message.role}{name}>{as_text(text)}</turn>"
