"""Logistic regression over words and word pairs, small enough to train at start."""

import math
import random
from collections.abc import Sequence
from itertools import repeat

from tokenweir_policies.text.phrases.words import Words, pairs_of

_EPOCHS, _STEP = 8, 0.25
_BIAS = ""


class Classifier:
    def __init__(self, positives: Sequence[Words], negatives: Sequence[Words]) -> None:
        # The rarer side takes larger steps, or a few examples would drown among the others.
        boost = min(4.0, max(1.0, len(negatives) / len(positives)))
        samples = [(_features(words), 1, boost) for words in positives]
        samples += [(_features(words), 0, 1.0) for words in negatives]
        self._weights = weights = {feature: 0.0 for sample in samples for feature in sample[0]}
        order = random.Random(0)
        for _ in range(_EPOCHS):
            order.shuffle(samples)
            for features, label, weight in samples:
                error = label - _logistic(sum(map(weights.__getitem__, features)))
                if abs(error) > 0.02:
                    for feature in features:
                        weights[feature] += _STEP * weight * error

    def probability(self, words: Words) -> float:
        return _logistic(sum(map(self._weights.get, _features(words), repeat(0.0))))


def _features(words: Words) -> list[str]:
    return [_BIAS, *words, *pairs_of(words)]


def _logistic(score: float) -> float:
    return 0.5 + 0.5 * math.tanh(score / 2)
