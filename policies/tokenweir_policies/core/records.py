"""What one request leaves for the next turn of its conversation.

There are no session ids. A record is stored under the hash of the request's messages, and a
request inherits the record of its longest stored prefix, so edits, regenerations and branches
each find the right one.
"""

import hashlib
from operator import attrgetter

import msgspec

from tokenweir_policies.core.conversation import Conversation, starts_group

KEY_BYTES = 16
# How many replies back a request looks for an earlier request of its conversation.
LOOKBACK_REPLIES = 6

_digest_of = attrgetter("digest")


class Record(msgspec.Struct, frozen=True, gc=False):
    """Stored by field name, so a renamed field keeps its stored name."""

    length: int
    """Messages in the request, as the client sent it."""
    time: float
    setup_hash: bytes = msgspec.field(name="context")
    """Hash of the model, tools and instructions. The vendor's cache is lost when they change."""
    original_tokens: int
    sent_tokens: int
    states: dict[str, msgspec.Raw] = msgspec.field(name="notes")
    """Each policy's own state, by policy name."""
    diverted_by: str | None = None
    """The policy that answered or rerouted the request. `sent_tokens` is then an earlier one's."""
    repaired_hash: bytes = b""
    """As `setup_hash`, for what the vendor got, if a policy repaired the client's."""
    seconds: float = 0
    """The cache lifetime that the request asked for, if it asked for one."""
    may_be_kept: bool = False
    """A policy may make the vendor keep the prompt past its lifetime, and say so in the store."""


decode_record = msgspec.msgpack.Decoder(Record).decode
encode = msgspec.msgpack.Encoder().encode


def store_key(scope: bytes, kind: bytes, *parts: bytes) -> bytes:
    return hashlib.sha256(b"\0".join((scope, kind, *parts))).digest()[:KEY_BYTES]


def prefix_digests(conversation: Conversation, end: int, start: int = 0) -> bytes:
    return b"".join(map(_digest_of, conversation.messages[start:end]))


def setup_hash_of(conversation: Conversation) -> bytes:
    instructions = prefix_digests(conversation, conversation.instructions_end)
    return store_key(conversation.model.encode(), conversation.preamble.digest, instructions)


def earlier_ends(conversation: Conversation, count: int) -> list[int]:
    """The lengths of up to `count` of the conversation's earlier requests, newest first."""
    messages, ends = conversation.messages, list[int]()
    for index in range(len(messages) - 1, conversation.instructions_end, -1):
        if messages[index].role == "assistant" and starts_group(messages, index):
            ends.append(index)
            if len(ends) == count:
                break
    return ends


def record_keys(scope: bytes, conversation: Conversation) -> list[bytes]:
    """This request's key, then those that its earlier turns would have had, newest first.

    Instructions stay out of the hash: many apps put the time in them, and it is still the same
    conversation.
    """
    start = conversation.instructions_end
    ends = [len(conversation.messages), *earlier_ends(conversation, LOOKBACK_REPLIES)]
    chain, keys = hashlib.sha256(b"%b\0record\0%d\0" % (scope, start)), []
    for end in reversed(ends):
        chain.update(prefix_digests(conversation, end, start))
        keys.append(chain.digest()[:KEY_BYTES])
        start = end
    return keys[::-1]
