"""Token counts in buckets, from which percentiles and a suggested cap are read."""

import math
from collections.abc import Mapping

_BUCKETS_PER_DOUBLING = 4
_MIN_REPLIES = 100
_CAP_HEADROOM = 1.25


def bucket_of(tokens: int) -> int:
    return math.ceil(math.log2(tokens) * _BUCKETS_PER_DOUBLING) if tokens > 1 else 0


def percentile(counts: Mapping[int, int], share: float) -> int | None:
    """The upper bound of the percentile's bucket, so up to 19% above the true figure."""
    left = share * sum(counts.values())
    for bucket in sorted(counts):
        if counts[bucket] and (left := left - counts[bucket]) <= 0:
            return round(2 ** (bucket / _BUCKETS_PER_DOUBLING))
    return None


def suggested_cap(replies: Mapping[int, int]) -> int | None:
    """A cap that 99 in 100 of these replies stay well under. None if there are too few."""
    if sum(replies.values()) < _MIN_REPLIES:
        return None
    return math.ceil((percentile(replies, 0.99) or 0) * _CAP_HEADROOM / 50) * 50
