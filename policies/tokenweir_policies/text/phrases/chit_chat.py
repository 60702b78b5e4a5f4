"""Tells chat that any model can answer from a request that deserves the model asked for."""

import functools

from tokenweir_policies.text.phrases.bank import phrases
from tokenweir_policies.text.phrases.classifier import Classifier
from tokenweir_policies.text.phrases.words import MAX_CHARS, Words, clauses_of

_MIN_PROBABILITY = 0.9
_MAX_WORDS = 20
# One word in this many may be new to the chit-chat phrases.
_WORDS_PER_STRANGER = 6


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
        """Every clause must be chit-chat, so that a request cannot hide behind a greeting."""
        if len(text) > MAX_CHARS or not (clauses := clauses_of(text)):
            return False
        whole = sum(clauses, ())
        return len(whole) <= _MAX_WORDS and (
            self._known.get(whole, False) or all(map(self._is_chat, clauses))
        )

    def _is_chat(self, words: Words) -> bool:
        if (known := self._known.get(words)) is not None:
            return known
        strangers = len(words) - sum(map(self._vocabulary.__contains__, words))
        return (
            strangers * _WORDS_PER_STRANGER <= len(words)
            and self._classifier.probability(words) >= _MIN_PROBABILITY
        )


chit_chat = functools.cache(ChitChat)
