"""Reduces a short message to the words that carry its meaning. A CJK character counts as a word."""

import functools
import re
import unicodedata
from itertools import pairwise

from tokenweir_policies.text.identifiers import CJK, stems

MAX_CHARS = 160
"""A longer message is never small talk, and is not read at all."""

Words = tuple[str, ...]

_SPELLED_OUT = {
    word: tuple(full.split())
    for full, words in {
        "what is": "what's whats",
        "who is": "who's whos",
        "how is": "how's hows",
        "where is": "where's wheres",
        "when is": "when's",
        "that is": "that's thats",
        "it is": "it's",
        "i am": "i'm im",
        "i have": "i've ive",
        "i would": "i'd",
        "i will": "i'll",
        "you are": "you're youre",
        "you have": "you've",
        "do not": "don't dont",
        "does not": "doesn't doesnt",
        "did not": "didn't didnt",
        "is not": "isn't",
        "are not": "aren't",
        "can not": "can't cant cannot",
        "let us": "let's",
        "can": "could",
        "you": "u ya",
        "your": "ur",
        "are": "r",
        "你": "您",
        "什 么": "啥",
        "吗": "嘛",
        "": "a an the please pls plz just um uh oh well really actually exactly "
        "啊 呀 呢 吧 哦 啦 哟 噢 呐 哇 咯 喔 嘞",
    }.items()
    for word in words.split()
}
_COURTESY = re.compile(
    r"\b(?:(?:can|could|would) you (?:please )?(?:tell me|let me know)"
    r"|i(?:'d| would) like to know|i (?:want|need) to know|i was wondering|may i ask)(?= \w)"
    r"|请问(?:一下)?|我?想(?:问|知道|了解|咨询)(?:一?下)?|^亲(?=\W)|一下"
)
_CLAUSE_END = re.compile(r"(?:[,.:!?。、~…\n]|(?<=\w);)+")
_FRIENDLY = re.compile("[:;]-?[)d](?!\\w)|\\^_?\\^|[👋🙂😊😀😃😄😁😂🤣😉👍🙏👌🌹❤✨🎉🏻-🏿\ufe0f]")
# Any other symbol counts as a word, so that a sum, a line of code or a tearful hello is never
# mistaken for a greeting.
_WORD = re.compile(rf"[{CJK}]|[^\W{CJK}]+(?:'[a-z]+)?|[^\w\s'\"“”‘—–¿¡-]")


def clauses_of(text: str) -> list[Words]:
    text = unicodedata.normalize("NFKC", text).lower().replace("’", "'")
    clauses = []
    for clause in _CLAUSE_END.split(_COURTESY.sub(" ", _FRIENDLY.sub(" ", text))):
        if clause and (words := sum(map(_forms_of, _WORD.findall(clause)), ())):
            clauses.append(words)
    return clauses


@functools.lru_cache(16_384)
def _forms_of(word: str) -> Words:
    return tuple(stems(list(_SPELLED_OUT.get(word, (word,)))))


def words_of(text: str) -> Words:
    return sum(clauses_of(text), ())


def pairs_of(words: Words) -> list[str]:
    """Neighbouring words, with the start and the end as words too."""
    return list(map(" ".join, pairwise(("^", *words, "$"))))
