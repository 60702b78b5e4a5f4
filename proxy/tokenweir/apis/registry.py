"""The one list of the APIs that the proxy understands, and of the translations between them."""

from collections.abc import Callable
from typing import NamedTuple

from tokenweir.apis.chat.replies import ChatReplies
from tokenweir.apis.chat.requests import ChatDialect
from tokenweir.apis.chat.streams import ChatStream
from tokenweir.apis.events import EventStream
from tokenweir.apis.messages.replies import MessagesReplies
from tokenweir.apis.messages.requests import MessagesDialect
from tokenweir.apis.messages.streams import MessagesStream
from tokenweir.apis.replies import ReplyDialect
from tokenweir.apis.requests import RequestDialect
from tokenweir.apis.responses.local_ids import LocalIds
from tokenweir.apis.responses.replies import ResponsesReplies
from tokenweir.apis.responses.requests import ResponsesDialect
from tokenweir.apis.responses.streams import ResponsesStream
from tokenweir.apis.translate.chat_to_messages import chat_to_messages
from tokenweir.apis.translate.translator import Translation

CHAT, RESPONSES, MESSAGES = "chat/completions", "responses", "messages"


class Dialect(NamedTuple):
    """Lets the policies read and edit an API's requests and replies."""

    endpoint: str
    requests: RequestDialect
    replies: ReplyDialect
    local_ids: LocalIds | None = None


class Api(NamedTuple):
    """An API whose replies report usage."""

    stream_reader: Callable[[], EventStream]
    has_output: bool = True
    open_dialect: Callable[[], Dialect] | None = None
    """Without a dialect, the API's calls get no policies."""


APIS = {
    CHAT: Api(ChatStream, open_dialect=lambda: Dialect(CHAT, ChatDialect(), ChatReplies())),
    RESPONSES: Api(
        ResponsesStream,
        open_dialect=lambda: Dialect(RESPONSES, ResponsesDialect(), ResponsesReplies(), LocalIds()),
    ),
    MESSAGES: Api(
        MessagesStream, open_dialect=lambda: Dialect(MESSAGES, MessagesDialect(), MessagesReplies())
    ),
    "responses/compact": Api(ResponsesStream),
    "completions": Api(ChatStream),
    "embeddings": Api(ChatStream, has_output=False),
    "rerank": Api(ChatStream, has_output=False),
}
"""By endpoint."""

TRANSLATIONS: dict[tuple[str, str], Translation] = {(CHAT, MESSAGES): chat_to_messages}
"""By the client's API and the upstream's."""


def open_dialects() -> dict[str, Dialect]:
    """Each dialect caches the messages that it has read, so a process opens them once."""
    return {name: api.open_dialect() for name, api in APIS.items() if api.open_dialect}
