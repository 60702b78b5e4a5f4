"""Finds the errors that vendors send with a status of 200, in any of the APIs."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

from tokenweir.apis.events import parsed_events
from tokenweir.apis.raw_json import JSON_ERRORS, decode_leniently, encode
from tokenweir.apis.values import mapping, parse, typed

Json = dict[str, Any]

_MAY_HOLD_ERROR = re.compile(rb'"error"\s*:\s*[{"]')
_WEB_PAGE = re.compile(rb"(?:\xef\xbb\xbf)?\s*<")
_NOT_AN_API = {
    "message": "The upstream sent a web page. Check its `base_url`, and any gateway before it.",
    "type": "api_error",
    "param": None,
    "code": "upstream_sent_a_page",
}
_OPENING_EVENTS = frozenset(
    "response.queued response.created response.in_progress message_start ping keepalive".split()
)
_EMPTY_AT_FIRST = frozenset(("text", "thinking", "message", "reasoning", "output_text"))
_STATUSES = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "content_filter": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "overloaded_error": 529,
}


class HiddenError(NamedTuple):
    """The status and body that the error should have had."""

    status: int
    body: bytes


def error_in_reply(reply: bytes, *, is_whole: bool = True) -> HiddenError | None:
    """If the reply holds an error, and neither an answer nor anything billed."""
    if _WEB_PAGE.match(reply):
        return HiddenError(502, encode({"error": _NOT_AN_API}))
    if is_whole and _MAY_HOLD_ERROR.search(reply):
        with suppress(*JSON_ERRORS):
            whole = decode_leniently(parse, reply)[0]
            # Gemini wraps its errors in an array.
            return _bare_error(mapping(whole[0] if typed(whole, list) else whole))
    return None


def has_error(reply: bytes) -> bool:
    """Whether a reply or an event's data reports an error, beside whatever else it holds."""
    if _MAY_HOLD_ERROR.search(reply):
        with suppress(*JSON_ERRORS):
            return bool(_error_of(mapping(decode_leniently(parse, reply)[0])))
    return False


def judge_opening(events: bytes) -> HiddenError | bool:
    """An error that comes before any content. Otherwise, whether the content has begun."""
    try:
        for data in parsed_events(events):
            if error := _bare_error(data):
                return error
            if not _is_opening(data):
                return True
    except JSON_ERRORS:
        return True
    return b"[DONE]" in events


def _error_of(data: Json) -> Any:
    if data.get("type") == "error" and "error" not in data:  # the flat form of Responses
        return {name: data.get(name) for name in ("message", "code", "param")}
    holders = data, mapping(data.get("response")), *_choices(data)
    return next((each["error"] for each in holders if each.get("error")), None)


def _bare_error(data: Json) -> HiddenError | None:
    reply = mapping(data.get("response")) or data
    is_billed = any(typed(count, int) for count in mapping(reply.get("usage")).values())
    has_answer = any(map(reply.get, ("output", "content", "data"))) or any(
        map(_has_content, _choices(data))
    )
    if not (error := _error_of(data)) or is_billed or has_answer:
        return None
    error = error if isinstance(error, dict) else {"message": str(error)}
    body = data if data.get("type") == "error" and "error" in data else {"error": error}
    return HiddenError(_status_of(error), encode(body))


def _status_of(error: Json) -> int:
    for name in ("code", "status", "type"):
        given = str(error.get(name))
        if re.fullmatch("[45][0-9][0-9]", given):
            return int(given)
        if given in _STATUSES:
            return _STATUSES[given]
    return 502


def _is_opening(data: Json) -> bool:
    if isinstance(begun := data.get("content_block") or data.get("item") or data.get("part"), dict):
        is_empty = not any(map(begun.get, ("text", "thinking", "content", "summary")))
        return is_empty and str(begun.get("type")) in _EMPTY_AT_FIRST
    if "choices" not in data:
        return str(data.get("type")) in _OPENING_EVENTS
    has_news = (_has_content(each) or each.get("finish_reason") for each in _choices(data))
    return not data.get("usage") and not any(has_news)


def _choices(data: Json) -> list[Json]:
    return list(map(mapping, typed(data.get("choices"), list) or ()))


def _has_content(choice: Json) -> bool:
    said = mapping(choice.get("delta") or choice.get("message"))
    return bool(choice.get("text")) or any(value for name, value in said.items() if name != "role")
