from contextlib import nullcontext

import pytest

from tokenweir.config.model import Config
from tokenweir.server import data_dir_lock
from tokenweir.server.data_dir_lock import holding_data_dir
from tokenweir.server.errors import StartError

REDIS = "redis://:old-password@127.0.0.1:6379"


@pytest.mark.parametrize(
    ("first", "second", "is_refused"),
    [
        (None, None, True),
        (None, REDIS, True),
        (REDIS, None, True),
        (REDIS, f"{REDIS}/1", True),
        (REDIS, REDIS, False),
        (REDIS, REDIS.replace("old", "new"), False),
    ],
)
def test_only_those_that_share_limits_share_a_data_dir(
    tmp_path, monkeypatch, first, second, is_refused
):
    monkeypatch.setattr(data_dir_lock, "_WAIT_SECONDS", 0)
    settings = {"upstreams": {"u": {"base_url": "http://127.0.0.1"}}, "data_dir": tmp_path}
    first, second = (Config(**settings, redis_url=url) for url in (first, second))
    refusal = pytest.raises(StartError) if is_refused else nullcontext()
    with holding_data_dir(first), refusal, holding_data_dir(second):
        pass
    with holding_data_dir(second):
        assert "password" not in (tmp_path / "serve.lock").read_text()


async def test_a_second_serve_is_refused_until_the_first_has_gone(start_replica, tmp_path):
    shared = str(tmp_path / "shared")
    first = await start_replica(data_dir=shared)
    with pytest.raises(AssertionError, match="another tokenweir is serving from"):
        await start_replica(data_dir=shared)
    first.process.kill()
    assert (await (await start_replica(data_dir=shared)).chat()).status == 200
