"""Matches a whole message to one of an app's intents, or to none.

A wrong canned answer is far worse than a missed one, so a paraphrase must pass three tests: the
intent's examples hold each of its words, they hold most of its word pairs, and a classifier
trained against look-alike requests agrees.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from tokenweir_policies.text.phrases.bank import phrases
from tokenweir_policies.text.phrases.classifier import Classifier
from tokenweir_policies.text.phrases.words import MAX_CHARS, Words, clauses_of, pairs_of, words_of

_MIN_PROBABILITY = 0.5
_MIN_KNOWN_PAIRS = 0.6
_MAX_CANDIDATES = 8
_MAX_LOOK_ALIKES = 150
# Words that any intent may use without having shown them.
_GLUE = frozenset(words_of("is are do does guys there so very 的 了 是 们"))
_OPENERS = frozenset(map(words_of, ("hi", "hello", "hey", "hi there", "你好", "在吗")))


class Matcher:
    def __init__(self, examples: Mapping[str, Sequence[str]]) -> None:
        self._examples = {
            name: list(dict.fromkeys(filter(None, map(words_of, texts))))
            for name, texts in examples.items()
        }
        self._exact: dict[Words, str] = {}
        self._intents_with: dict[str, set[str]] = defaultdict(set)
        self._pairs: dict[str, set[str]] = defaultdict(set)
        for name, phrasings in self._examples.items():
            for words in phrasings:
                self._exact.setdefault(words, name)
                self._pairs[name].update(pairs_of(words), pairs_of(_without_glue(words)))
                for word in words:
                    self._intents_with[word].add(name)
        # Trained at first need, so that a thousand intents do not hold up the start.
        self._classifier = functools.cache(self._train)

    def match(self, text: str) -> str | None:
        if len(text) > MAX_CHARS or not (clauses := clauses_of(text)):
            return None
        if name := self._exact.get(sum(clauses, ())):
            return name
        asked = [clause for clause in clauses if clause not in _OPENERS] or clauses
        names = {self._match_clause(clause) for clause in asked}
        # Two different intents need two answers, which only the model can give.
        return names.pop() if len(names) == 1 else None

    def _match_clause(self, words: Words) -> str | None:
        if name := self._exact.get(words):
            return name
        telling = _without_glue(words)
        holders = sorted((self._intents_with.get(word, set()) for word in telling), key=len)
        candidates = set.intersection(*holders) if holders else set()
        if not 0 < len(candidates) <= _MAX_CANDIDATES:
            return None
        pairs = pairs_of(telling)
        accepted = [
            name
            for name in candidates
            if sum(map(self._pairs[name].__contains__, pairs)) >= _MIN_KNOWN_PAIRS * len(pairs)
            and self._classifier(name).probability(words) >= _MIN_PROBABILITY
        ]
        return accepted[0] if len(accepted) == 1 else None

    def _train(self, name: str) -> Classifier:
        own = self._examples[name]
        known = {word for words in own for word in words} | _GLUE

        def likeness(words: Words) -> float:
            return sum(map(known.__contains__, words)) / len(words)

        others = sorted(self._other_phrases(name), key=likeness, reverse=True)[:_MAX_LOOK_ALIKES]
        return Classifier(own, [*others, *_without_their_point(own)])

    def _other_phrases(self, name: str) -> Iterator[Words]:
        own = set(self._examples[name])
        rivals = Counter(
            rival for words in own for word in words for rival in self._intents_with[word]
        )
        for rival, _ in rivals.most_common(2 * _MAX_CANDIDATES):
            yield from (words for words in self._examples[rival] if words not in own)
        for section in phrases("small_talk"):
            # A section that shares a phrase with the intent probably means the same.
            if own.isdisjoint(section):
                yield from section
        for section in phrases("requests"):
            yield from (words for words in section if words not in own)


@functools.cache
def _common_words() -> frozenset[str]:
    counts = Counter(w for section in phrases("requests") for words in section for w in set(words))
    return frozenset(word for word, count in counts.items() if count >= 8)


def _without_their_point(examples: Sequence[Words]) -> list[Words]:
    """Without its rare words, `what are your opening hours` is a frame that asks nothing."""
    frames = {tuple(word for word in words if word in _common_words()) for words in examples}
    return sorted(frames.difference(examples, [()]))


def _without_glue(words: Words) -> Words:
    return tuple(word for word in words if word not in _GLUE)
