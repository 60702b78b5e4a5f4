import sqlite3
from contextlib import closing

import pytest

from tokenweir.stores.embedded import EmbeddedStore


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data" / "state.sqlite"


@pytest.fixture
async def store(path, clock):
    store = EmbeddedStore(path, max_bytes=100_000, idle_seconds=10_000, clock=clock)
    yield store
    await store.close()


async def test_entries_outlive_a_restart_in_private_files(store, path, clock):
    store.put(b"key", b"value")
    await store.close()
    again = EmbeddedStore(path, max_bytes=100_000, idle_seconds=10_000, clock=clock)
    assert await again.get_many([b"other", b"key"]) == [None, b"value"]
    assert not any(each.stat().st_mode & 0o077 for each in [path.parent, *path.parent.iterdir()])
    await again.close()


async def test_only_idle_entries_expire_and_they_leave_the_disk(store, path, clock):
    store.put(b"idle", b"1")
    store.put(b"used", b"2")
    clock.now = 6000
    await store.get_many([b"used"])
    clock.now = 12_000
    assert await store.get_many([b"idle", b"used"]) == [None, b"2"]
    store.sweep()
    await store.close()
    with closing(sqlite3.connect(path)) as file:
        assert file.execute("SELECT key FROM state").fetchall() == [(b"used",)]


async def test_the_longest_unused_make_room(store):
    keys = [b"%d" % number for number in range(200)]
    for key in keys:
        store.put(key, b"x" * 1000)
        await store.get_many(keys[:1])
    found = await store.get_many(keys)
    assert found[0] and found[-1] and not found[1]
    assert sum(map(bool, found)) < 100
