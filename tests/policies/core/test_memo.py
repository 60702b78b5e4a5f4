import threading

from tokenweir_policies.core.memo import LARGE_TEXT_BYTES, Memo, offload


def test_a_memo_keeps_what_is_used_and_stays_in_bounds():
    memo = Memo(100, lambda key, value: 10)
    for number in range(1, 100):
        memo.put(number, number)
        memo.get(1)
    kept = [number for number in range(1, 100) if number in memo._young | memo._old]
    assert kept[0] == 1
    assert len(kept) <= 10


async def test_only_large_work_leaves_the_event_loop():
    assert await offload(10, threading.get_ident) == threading.get_ident()
    assert await offload(LARGE_TEXT_BYTES + 1, threading.get_ident) != threading.get_ident()
