"""Tells the few words that hand a value over from prose that may only quote one.

A refusal can be worded in any way and any language, so only known forms of lead-in pass.
"""

import re

_MAX_CHARS = 100
_OPENING_FENCE = re.compile(r"```\w{0,20}$")
_CLAUSE_END = re.compile(r"[,.:;!，。：；！—\n]+")
_HANDS_OVER = re.compile(
    r"sure(?: thing)?|ok(?:ay)?|certainly|of course|absolutely|alright|got it|done|no problem"
    r"|here (?:it is|you go|you are)"
    r"|(?:the |final |json )*(?:json|result|output|response|answer)(?: is)?"
    r"|(?:here(?:['’]s| is| are)|below is|please find)(?: the| your)?(?: [\w'’-]+){0,6}"
    r"|好的?|当然(?:可以)?|没问题|可以|(?:结果|输出|答案)[是为]?|(?:以下|下面|这)是.{0,14}|.{0,12}如下(?:所示)?",
    re.IGNORECASE,
)
# What is handed over may still be a model of an answer, and not the answer.
_NOT_THE_ANSWER = re.compile(
    r"n['’]t\b|\b(?:not|what|how|why|an?|some|example|sample|template|placeholder|expected|would"
    r"|could|should|made-up|dummy|fake|error)\b"
    r"|\b(?:is|s) the (?:\w+ )?(?:format|schema|shape)$"
    r"|[不无無拒例歉误]|模板|(?<!json)格式|假",
    re.IGNORECASE,
)


def is_only_wrapping(before: str, after: str) -> bool:
    """Whether the text around a value is no more than a fence and a short lead-in."""
    lead_in = _OPENING_FENCE.sub("", before.strip())
    if after.strip() not in ("", "```") or len(lead_in) > _MAX_CHARS:
        return False
    clauses = filter(None, (clause.strip(" *#\r\t") for clause in _CLAUSE_END.split(lead_in)))
    return all(_HANDS_OVER.fullmatch(each) and not _NOT_THE_ANSWER.search(each) for each in clauses)
