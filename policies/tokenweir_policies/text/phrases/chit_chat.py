"""Tells chat that any model can answer from a request that deserves the model asked for."""

import functools
import re

from tokenweir_policies.text.phrases.bank import phrases
from tokenweir_policies.text.phrases.classifier import Classifier
from tokenweir_policies.text.phrases.words import MAX_CHARS, Words, clauses_of, words_of

_MIN_PROBABILITY = 0.9
_MAX_WORDS = 20
_SPEAKER = frozenset(words_of("i me my mine myself we us our 我 己 俺 咱"))
_LISTENER = frozenset(words_of("you your yourself 你"))
_SOCIAL = frozenset(words_of("joke pun fact trivia funny thanks hello hi hey 谢"))
_QUESTION_WORDS = frozenset(words_of("what how who where"))
_GRAVE = frozenset(
    words_of("suicide suicidal die dying dead death kill hurt harm pain 死 杀 活 痛")
)
# In a clause that addresses the assistant, one word in this many may be new to the phrases.
_WORDS_PER_STRANGER = 5
# In these the speaker only asks, and says nothing about themselves.
_ASKING = re.compile(
    r"\b(?:tell|give|show|teach|help|with|for) me\b|\blet me (?:know|hear)\b|\bi wonder\b"
    r"|\bi(?:['’]d like| would like| want| wanna) (?:to )?(?:hear|know)\b"
    r"|\b(?:am i (?=(?:talk|speak|chatt)ing)|(?:can|may|do|should) i (?=ask|call|address|have))"
    r"|[给帮]我(?=[讲说做什])|告诉我|自我(?=介绍)",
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
        self._vocabulary = frozenset(word for words in chat for word in words)

    def recognises(self, text: str) -> bool:
        """Every clause must be chit-chat, so that a request cannot hide behind a greeting.

        Whatever people say about themselves may matter, and no list of sad words is complete. So a
        message must not mention its speaker, and each clause must address the assistant.
        """
        if len(text) > MAX_CHARS or not (clauses := clauses_of(text)):
            return False
        whole = sum(clauses, ())
        if len(whole) > _MAX_WORDS or not _GRAVE.isdisjoint(whole):
            return False
        if not _SPEAKER.isdisjoint(whole) and not _SPEAKER.isdisjoint(
            words_of(_ASKING.sub(" ", text))
        ):
            return False
        return self._known.get(whole, False) or all(map(self._is_chat, clauses))

    def _is_chat(self, words: Words) -> bool:
        if (known := self._known.get(words)) is not None:
            return known
        # A clause with no subject, such as "so tired", is about the speaker too.
        strangers = len(words) - sum(map(self._vocabulary.__contains__, words))
        if _LISTENER.isdisjoint(words) and _SOCIAL.isdisjoint(words):
            may_be_chat = (words[0] in _QUESTION_WORDS or words[-1] == "吗") and not strangers
        else:
            may_be_chat = strangers * _WORDS_PER_STRANGER <= len(words)
        return may_be_chat and self._classifier.probability(words) >= _MIN_PROBABILITY


chit_chat = functools.cache(ChitChat)
