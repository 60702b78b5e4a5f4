"""Which headers cross the proxy."""

import functools
from urllib.parse import unquote

from multidict import CIMultiDict, CIMultiDictProxy, istr

REQUEST_ID = istr("x-tokenweir-request-id")
POLICIES = istr("x-tokenweir-policies")
COST = istr("x-tokenweir-cost-usd")
SAVED = istr("x-tokenweir-saved-usd")
FLAGS = istr("x-tokenweir-flags")
SCENE = istr("x-tokenweir-scene")
SESSION = istr("x-tokenweir-session")
USER = istr("x-tokenweir-user")
TAGS = istr("x-tokenweir-tags")
SKIP = istr("x-tokenweir-skip")
IDEMPOTENCY_KEY = istr("idempotency-key")
RETRY_COUNT = istr("x-stainless-retry-count")
SHOULD_RETRY = istr("x-should-retry")

CREDENTIALS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")

# Ours wins. The others are what Claude Code, Codex and opencode send.
_SESSIONS = SESSION, *map(istr, ("x-claude-code-session-id", "session-id", "x-session-id"))
# OpenAI and most others, Anthropic, Azure, Bedrock.
_VENDOR_REQUEST_IDS = tuple(
    map(istr, ("x-request-id", "request-id", "apim-request-id", "x-amzn-requestid"))
)

_OWN_PREFIX = "x-tokenweir-"
_HOP_BY_HOP = frozenset(
    "connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    "transfer-encoding upgrade http2-settings host expect content-length accept-encoding "
    "alt-svc".split()
)
# aiohttp hands us these bodies decoded.
_DECODED = frozenset(("gzip", "deflate", "br", "zstd", "identity"))


@functools.lru_cache(512)
def _is_dropped(name: str) -> bool:
    return name.lower() in _HOP_BY_HOP or name.lower().startswith(_OWN_PREFIX)


def passed_on(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    """The headers of a request or a response, as the next hop should get them."""
    kept = headers.copy()
    for name in filter(_is_dropped, headers):
        kept.popall(name, None)
    if (connection := headers.get("connection", "keep-alive")) != "keep-alive":
        for name in connection.split(","):
            kept.popall(name.strip(), None)
    if headers.get("content-encoding", "").lower() in _DECODED:
        del kept["content-encoding"]
    return kept


def session_of(headers: CIMultiDictProxy[str]) -> str | None:
    return text_of(next(filter(None, map(headers.get, _SESSIONS)), None))


def vendor_request_id(headers: CIMultiDict[str]) -> str | None:
    return next(filter(None, map(headers.get, _VENDOR_REQUEST_IDS)), None)


def text_of(value: str | None) -> str | None:
    """Most clients can send only ASCII in a header, so a name may come percent-encoded."""
    return value and unquote(value)
