from collections import Counter

from tokenweir_policies.core.histogram import bucket_of, percentile, suggested_cap


def test_a_percentile_is_at_most_a_fifth_too_high():
    assert 990 <= percentile(Counter(map(bucket_of, range(1, 1001))), 0.99) <= 990 * 1.19


def test_a_cap_is_suggested_once_there_are_enough_replies():
    assert suggested_cap({bucket_of(200): 99}) is None
    assert suggested_cap({bucket_of(200): 999, bucket_of(9000): 1}) == 300
