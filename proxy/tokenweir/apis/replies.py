"""What the proxy needs from an API's replies."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Raw

from tokenweir.apis.events import EventStream
from tokenweir.apis.raw_json import decode_leniently, join_body, read_field, split_object
from tokenweir.apis.splicer import StreamSplicer
from tokenweir.apis.usage import add_usage
from tokenweir_policies.core.conversation import Choice, Conversation, tokens_of
from tokenweir_policies.core.decision import OwnTool


class ReplyDialect(ABC):
    """Methods that read a reply's content raise `UNREADABLE` if its format is wrong."""

    @abstractmethod
    def choices(self, reply: bytes) -> list[Choice]: ...

    @abstractmethod
    def edit(self, reply: bytes, old: Sequence[Choice], new: Sequence[Choice]) -> bytes: ...

    @abstractmethod
    def compose(self, request: Conversation, text: str) -> bytes:
        """Builds a local reply, with no model call."""

    @abstractmethod
    def usage_request(self, fields: Mapping[str, Raw]) -> dict[str, Raw]:
        """The fields that make a stream report its usage, unless it will anyway."""

    @abstractmethod
    def stream_reader(self, request: Conversation, *, hide_usage: bool) -> EventStream: ...

    @abstractmethod
    def from_events(self, events: bytes) -> bytes: ...

    @abstractmethod
    def to_events(self, request: Conversation, reply: bytes) -> bytes: ...

    @abstractmethod
    def splicer(self, tool: OwnTool) -> StreamSplicer: ...

    @abstractmethod
    def without_tool(self, reply: bytes, tool: OwnTool, earlier_usage: Sequence[Any]) -> bytes:
        """The last call's reply as the client gets it, with the usage of the calls before it."""

    def count_output(self, reply: bytes) -> int:
        """The tokens that the model wrote. 0 if the reply is unreadable."""
        with suppress(*UNREADABLE):
            return sum(map(tokens_of, self.choices(reply)))
        return 0


def with_earlier_usage(reply: bytes, earlier_usage: Sequence[Any]) -> bytes:
    if not earlier_usage:
        return reply
    fields, has_stand_ins = decode_leniently(split_object, reply)
    usage = add_usage(read_field(fields, "usage", dict), earlier_usage)
    return join_body({**fields, "usage": usage}, has_stand_ins)


UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
