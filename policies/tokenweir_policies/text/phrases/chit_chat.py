"""Tells chat that any model can answer from a request that deserves the model asked for."""

import functools
import re

from tokenweir_policies.text.phrases.bank import phrases, sections_of
from tokenweir_policies.text.phrases.classifier import Classifier
from tokenweir_policies.text.phrases.words import MAX_CHARS, Words, clauses_of, words_of

_MIN_PROBABILITY = 0.9
_MAX_WORDS = 20
_SPEAKER = frozenset(words_of("i me my mine myself we us our 我 己 俺 咱"))
_LISTENER = frozenset(words_of("you your yourself 你"))
_SOCIAL = frozenset(words_of("joke pun fact trivia funny thanks 谢"))
_QUESTION_WORDS = frozenset(words_of("what how who where"))
# How a clause begins that addresses the assistant from its first word.
_ADDRESSING = frozenset(
    words_of(
        "when which why is are was were do does did have has can would will may should if so "
        "tell give say share show teach name let know got any i nice good 说 讲"
    )
).union(_LISTENER, _SOCIAL, _QUESTION_WORDS)
_GREETINGS = tuple(
    map(words_of, ("hi there", "hey there", "hi", "hey", "hello", "你好", "在吗", "谢谢"))
)
_GRAVE = frozenset(
    words_of(
        "suicide suicidal die dying dead death kill hurt harm pain tired lonely alone afraid "
        "scared sad sick cry bored worth never anymore nobody forever only feel "
        "死 杀 活 痛 哭 怕 累 烦 孤 难 困 睡 离"
    )
)
# In a clause that addresses the assistant, one word in this many may be new to the phrases.
_WORDS_PER_STRANGER, _CHARACTERS_PER_STRANGER = 4, 3
# In these the speaker only asks, and says nothing about themselves.
_ASKING = re.compile(
    r"\b(?:tell|give|show|teach|help|helping|with|for) me\b|\blet me (?:know|hear)\b|\bi wonder\b"
    r"|\bi(?:['’]d like| would like| want| wanna) (?:to )?(?:hear|know)\b"
    r"|\b(?:am i (?=(?:talk|speak|chatt)ing)|(?:can|may|do|should) i (?=ask|call|address|have))"
    r"|[给帮]我(?=[讲说做什])|告诉我|自我(?=介绍)|(?<=喜欢|认识|记得)我|(?<=[爱想理])我(?=[吗么了不])",
    re.IGNORECASE,
)


class ChitChat:
    def __init__(self) -> None:
        chat = [
            words
            for name in ("small_talk", "chit_chat")
            for each in phrases(name)
            for words in each
        ]
        requests = [words for section in phrases("requests") for words in section]
        self._classifier = Classifier(chat, requests)
        self._known = dict.fromkeys(requests, False) | dict.fromkeys(chat, True)
        self._farewells = frozenset(map(words_of, sections_of("small_talk")["goodbye"]))
        self._vocabulary = frozenset(word for words in chat for word in words)

    def recognises(self, text: str, *, exactly: bool = False) -> bool:
        """Every clause must be chit-chat, so that a request cannot hide behind a greeting.

        Whatever people say about themselves may matter, and no list of sad words is complete. So a
        message must not mention its speaker, and each clause must address the assistant.
        `exactly` takes only the phrases themselves.
        """
        if len(text) > MAX_CHARS or not (clauses := clauses_of(text)):
            return False
        whole = sum(clauses, ())
        if len(whole) > _MAX_WORDS or _mentions_speaker(text, whole):
            return False
        if self._known.get(whole, False):
            return True
        # A farewell with more words around it may be more than a farewell.
        if not self._farewells.isdisjoint(clauses):
            return False
        return all(map(self._known.get if exactly else self._is_chat, clauses))

    def _is_chat(self, words: Words) -> bool:
        if (known := self._known.get(words)) is not None:
            return known
        for greeting in _GREETINGS:
            if words[: len(greeting)] == greeting:
                return self._is_chat(words[len(greeting) :])
        # A clause with no subject, such as "so tired", is about the speaker too.
        if not words or words[0] not in _ADDRESSING or not _GRAVE.isdisjoint(words):
            return False
        strangers = len(words) - sum(map(self._vocabulary.__contains__, words))
        if _LISTENER.isdisjoint(words) and _SOCIAL.isdisjoint(words):
            may_be_chat = words[0] in _QUESTION_WORDS and not strangers
        else:
            ratio = _WORDS_PER_STRANGER if words[0].isascii() else _CHARACTERS_PER_STRANGER
            may_be_chat = strangers * ratio <= len(words)
        return may_be_chat and self._classifier.probability(words) >= _MIN_PROBABILITY


def _mentions_speaker(text: str, words: Words) -> bool:
    if "人家" in text:
        return True
    return not _SPEAKER.isdisjoint(words) and not _SPEAKER.isdisjoint(
        words_of(_ASKING.sub(" ", text))
    )


chit_chat = functools.cache(ChitChat)
