"""The APIs that get policies, by path."""

from typing import NamedTuple

from tokenweir.dialects.chat.replies import ChatReplies
from tokenweir.dialects.chat.requests import ChatDialect
from tokenweir.dialects.replies import ReplyDialect
from tokenweir.dialects.requests import RequestDialect
from tokenweir.dialects.responses.local_ids import LocalIds
from tokenweir.dialects.responses.replies import ResponsesReplies
from tokenweir.dialects.responses.requests import ResponsesDialect

CHAT, RESPONSES = "chat/completions", "responses"


class Api(NamedTuple):
    requests: RequestDialect
    replies: ReplyDialect
    local_ids: LocalIds | None = None


def open_apis() -> dict[str, Api]:
    return {
        CHAT: Api(ChatDialect(), ChatReplies()),
        RESPONSES: Api(ResponsesDialect(), ResponsesReplies(), LocalIds()),
    }
