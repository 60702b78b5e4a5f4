"""The places at which a prompt may begin as another did."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from tokenweir_policies.core.conversation import END, Conversation, Message, total_tokens
from tokenweir_policies.core.records import KEY_BYTES, prefix_digests

_BYTES_PER_TOKEN = 4
_MAX_INSTRUCTIONS = 4


class Prefix(NamedTuple):
    """A prompt up to some place in one message. Prefixes of one prompt sort by length."""

    message: int
    """The index of that message. -1 stands for the tools alone."""
    offset: int
    tokens: int
    key: bytes

    @property
    def ends_message(self) -> bool:
        return self.offset == END


def whole_prefixes(scope: bytes, prompt: Conversation, lengths: Iterable[int]) -> list[Prefix]:
    """The prefixes with these numbers of messages, shortest first."""
    chain = hashlib.sha256(b"\0".join((scope, prompt.model.encode(), prompt.preamble.digest)))
    found, start, tokens = [], 0, prompt.preamble.tokens
    for end in sorted(lengths):
        chain.update(prefix_digests(prompt, end, start))
        tokens += total_tokens(prompt.messages[start:end])
        found.append(Prefix(end - 1, END, tokens, chain.digest()[:KEY_BYTES]))
        start = end
    return found


def prefix_within(before: Prefix, prompt: Conversation, offset: int) -> Prefix:
    """The prefix that goes `offset` characters into the message after `before`."""
    message = prompt.messages[before.message + 1]
    head = message.text[:offset].encode()
    key = hashlib.sha256(b"%b%b%b" % (before.key, message.role.encode(), head)).digest()
    tokens = before.tokens + tokens_within(message, offset)
    return Prefix(before.message + 1, offset, tokens, key[:KEY_BYTES])


def tokens_within(message: Message, offset: int) -> int:
    """An estimate, by bytes: they follow tokens better than characters where languages mix."""
    size = len(message.text[:offset].encode())
    if message.has_attachment:
        return size // _BYTES_PER_TOKEN
    return message.tokens * size // max(1, len(message.text.encode()))


def turn_end(prompt: Conversation) -> int:
    """The number of messages before any closing system messages, which a client drops again."""
    start, end = prompt.instructions_end, len(prompt.messages)
    while end > start and prompt.messages[end - 1].role == "system":
        end -= 1
    return end


def shared_lengths(prompt: Conversation) -> set[int]:
    """The numbers of messages that other conversations often begin with."""
    instructions = prompt.instructions_end
    return {*range(1, min(instructions, _MAX_INSTRUCTIONS)), instructions, prompt.opening_end}
