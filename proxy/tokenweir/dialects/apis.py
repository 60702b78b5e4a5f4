"""The APIs that get policies, by path."""

from typing import NamedTuple

from tokenweir.dialects.chat.replies import ChatReplies
from tokenweir.dialects.chat.requests import ChatDialect
from tokenweir.dialects.replies import ReplyDialect
from tokenweir.dialects.requests import RequestDialect

CHAT = "chat/completions"


class Api(NamedTuple):
    requests: RequestDialect
    replies: ReplyDialect


def open_apis() -> dict[str, Api]:
    return {CHAT: Api(ChatDialect(), ChatReplies())}
