"""Finds the left-out turns that a message refers back to, by its words."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from tokenweir_policies.builtin.history.quoting import full_text, quote_turn
from tokenweir_policies.core.conversation import Message
from tokenweir_policies.text.identifiers import CJK, FENCED_CODE, stems
from tokenweir_policies.text.tool_output import is_tool_output

_STOP_WORDS = frozenset(
    "a about all also am an and any are as at be been but by can could d did do does for from had "
    "has have he her him his how i if in is it its just like ll m me more my no not of on or our "
    "please re s she should so some t tell than that the their them then there these they this "
    "those to us ve was we were what when where which who why will with would you your "
    "什么 怎么 哪个 哪些 哪里 多少 可以 一下 这个 那个 我们 你们 请问 是不 不是 还记 记得".split()
)
_WORD = re.compile(rf"[{CJK}]+|[^\W_{CJK}]+")
_IS_CJK = re.compile(f"[{CJK}]").match
_FENCES = re.compile(FENCED_CODE)
_SENTENCE = re.compile(
    r"(?:[^.!?。！？\n]|\.(?=\S)|(?<=\b[A-Z][a-z])\.|(?<=\b[A-Z])\.)+[.!?。！？]*"
)
_QUESTION = re.compile(
    r"[?？]$|[吗呢么]\W*$|什么|多少|哪[个些里家天儿位一]|几[点号月个]|是谁"
    r"|^\s*(?:wh(?:at|en|ere|ich|o|y)|how)\b[^.!]*$"
    r"|^\s*(?:please )?(?:remind me|tell me|list|repeat|recap|summari[sz]e)\b",
    re.IGNORECASE,
)
_LOOKS_BACK = re.compile(
    r"\b(?:earlier|previous(?:ly)?|at the (?:start|beginning)|remind me|you (?:remember|recall)"
    r"|(?:i|you|we)(?:'ve| have)? (?:said|mentioned|told|asked|gave|suggested|recommended"
    r"|discussed|agreed|decided|wrote|talked about)|did (?:i|we)|(?:go|going|get) back to)\b"
    r"|之前|刚才|前面|上次|先前|最初|一开始|记得|说过|提到|提过|聊过|推荐过|告诉过",
    re.IGNORECASE,
)
_MAX_QUERY_CHARS = 2_000
# A message keeps its terms, which take many times the room of its text.
_MAX_INDEXED_CHARS = 50_000
_TAG_TOKENS = 6

# Okapi BM25's usual constants.
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75
# An answer often lies next to the turn that shares the question's words.
_NEIGHBOUR_WEIGHTS = (0.4, 0.2)


class Query(NamedTuple):
    text: str
    reach: Literal["wide", "narrow", "asked"]
    """Wide for a message that is there to ask; narrow for one that asks or alludes in passing.
    For a search that the model asked for, the best match comes back whatever its size."""


def query_of(message: Message) -> Query | None:
    """What a user's message asks for, judged by its form alone."""
    if Query not in message.derived:
        is_spoken = message.role == "user" and not is_tool_output(message)
        message.derived[Query] = _read_query(message.text) if is_spoken else None
    query: Query | None = message.derived[Query]
    return query


def _read_query(text: str) -> Query | None:
    if len(text) > _MAX_QUERY_CHARS:
        # In a long paste, the request comes first or last.
        text = f"{text[: _MAX_QUERY_CHARS // 4]}\n{text[-_MAX_QUERY_CHARS // 4 :]}"
    sentences = _SENTENCE.findall(_FENCES.sub("\n", text))
    questions = [sentence for sentence in sentences if _QUESTION.search(sentence)]
    allusions = [sentence for sentence in sentences if _LOOKS_BACK.search(sentence)]
    is_all_question = sum(map(len, questions)) > 0.85 * sum(map(len, sentences))
    if is_all_question or any(sentence in allusions for sentence in questions):
        return Query(text, "wide")
    if questions or allusions:
        return Query(" ".join(dict.fromkeys(questions + allusions)), "narrow")
    return None


def terms(text: str) -> Counter[str]:
    """Stemmed words, and pairs of CJK characters."""
    found = []
    for word in _WORD.findall(text.lower()):
        if _IS_CJK(word):
            found += [word[at : at + 2] for at in range(max(1, len(word) - 1))]
        else:
            found.append(word)
    return Counter(stems([word for word in found if word not in _STOP_WORDS]))


def _terms_of(message: Message) -> Counter[str]:
    found: Counter[str] | None = message.derived.get(terms)
    if found is None:
        found = message.derived[terms] = terms(full_text(message)[:_MAX_INDEXED_CHARS])
    return found


def search(
    query: Query, messages: Sequence[Message], left_out: Collection[int], max_tokens: int
) -> dict[int, str]:
    """The best-matching left-out turns as quotations, each whole or not at all.

    Turns that are still in view are scored too, since the turn next to one may hold its answer.
    """
    wanted = set(terms(query.text[:_MAX_QUERY_CHARS]))
    documents = [_terms_of(message) for message in messages]
    if query.reach == "narrow":
        # Only for a rare word that nothing still in the prompt explains.
        in_view = [each for at, each in enumerate(documents) if at not in left_out]
        wanted = {term for term in wanted if not any(term in each for each in in_view)}
        rare = max(2, len(documents) // 50)
        wanted = {term for term in wanted if sum(term in each for each in documents) <= rare}
    scores = dict(enumerate(_bm25(wanted, documents)))
    ranked = {at: score for at, score in _with_neighbours(scores).items() if at in left_out}
    chosen: dict[int, str] = {}
    for at in sorted(ranked, key=lambda at: (ranked[at], at), reverse=True):
        size = messages[at].tokens + _TAG_TOKENS
        if size <= max_tokens or (query.reach == "asked" and not chosen):
            chosen[at] = quote_turn(at, messages[at], full_text(messages[at]))
            max_tokens -= size
    return chosen


def _bm25(wanted: set[str], documents: Sequence[Counter[str]]) -> list[float]:
    scores = [0.0] * len(documents)
    lengths = [document.total() for document in documents]
    mean_length = sum(lengths) / max(1, len(lengths)) or 1
    for term in sorted(wanted):
        holders = [at for at, document in enumerate(documents) if term in document]
        rarity = math.log(1 + (len(documents) - len(holders) + 0.5) / (len(holders) + 0.5))
        for at in holders:
            damping = _SATURATION * (1 - _LENGTH_WEIGHT * (1 - lengths[at] / mean_length))
            count = documents[at][term]
            scores[at] += rarity * count * (_SATURATION + 1) / (count + damping)
    return scores


def _with_neighbours(scores: Mapping[int, float]) -> dict[int, float]:
    spread = {
        index: score
        + sum(
            weight * max(scores.get(index - distance, 0), scores.get(index + distance, 0))
            for distance, weight in enumerate(_NEIGHBOUR_WEIGHTS, start=1)
        )
        for index, score in scores.items()
    }
    return {index: score for index, score in spread.items() if score}
