import base64
import stat

import pytest

from tests.support.clock import Clock
from tokenweir.access.admin_token import SESSION_SECONDS
from tokenweir.access.callers import SESSION_COOKIE
from tokenweir.access.keys import key_hash
from tokenweir.config.loader import ConfigError
from tokenweir.server.app import PROXY

PAGES = "/metrics", "/api/report", "/api/overview", "/dashboard", "/dashboard/app.js"


async def sign_in(proxy, token, headers=None, **fields):
    form = {"token": token, **fields}
    response = await proxy.visit(
        "/dashboard", "POST", data=form, headers=headers, allow_redirects=False
    )
    proxy.client.session.cookie_jar.clear()
    return response


def cookie_of(response):
    return {"Cookie": response.headers["Set-Cookie"].partition(";")[0]}


async def status(proxy, headers):
    return (await proxy.visit("/metrics", headers=headers)).status


@pytest.mark.parametrize("settings", [{}, {"admin_token": "open-sesame"}])
async def test_every_page_needs_the_token_even_on_loopback(start_proxy, settings):
    proxy = await start_proxy(**settings)
    basic = base64.b64encode(f"anyone:{proxy.admin_token}".encode()).decode()
    for path in PAGES:
        for given, expected in [
            ({}, 401),
            ({"Accept": "text/html"}, 401),
            ({"Authorization": "Bearer "}, 401),
            ({"Authorization": "Basic !"}, 401),
            ({"Cookie": f"{SESSION_COOKIE}=guess"}, 401),
            ({"Authorization": f"Bearer {proxy.admin_token}"}, 200),
            ({"Authorization": f"Basic {basic}"}, 200),
        ]:
            assert (await proxy.visit(path, headers=given)).status == expected
    assert (await proxy.visit("/metrics")).headers["WWW-Authenticate"].startswith("Basic")


async def test_a_made_token_is_private_and_outlasts_a_restart(start_proxy, tmp_path):
    path = tmp_path / "data" / "admin_token"
    path.parent.mkdir()
    path.write_text("\n")
    first = await start_proxy()
    token, cookie = first.admin_token, cookie_of(await sign_in(first, first.admin_token))
    await first.client.close()
    second = await start_proxy()
    assert (second.admin_token, await status(second, cookie)) == (token, 200)
    assert (len(token) > 40, stat.S_IMODE(path.stat().st_mode)) == (True, 0o600)


async def test_serve_says_where_the_token_is_and_workers_share_it(start_replica, redis):
    replica = await start_replica(options=["--workers", 2], redis_url=redis.url)
    assert "tokenweir_failing" in await replica.get("/metrics")
    await replica.stop()
    assert str(replica.folder / ".tokenweir" / "admin_token") in replica.log
    assert replica.admin_token not in replica.log


async def test_a_session_holds_on_every_replica(start_proxy, redis, tmp_path):
    shared = {"redis_url": redis.url, "admin_token": "sha256:" + key_hash("open-sesame")}
    one, other = [await start_proxy(data_dir=tmp_path / name, **shared) for name in "ab"]
    assert (await sign_in(one, shared["admin_token"])).status == 401
    assert await status(other, cookie_of(await sign_in(one, "open-sesame"))) == 200


async def test_a_session_ends_in_time(start_proxy):
    clock = Clock()
    proxy = await start_proxy(clock=clock)
    cookie = cookie_of(await sign_in(proxy, proxy.admin_token))
    clock.ahead = SESSION_SECONDS + 1
    assert await status(proxy, cookie) == 401


async def test_taking_the_token_out_of_the_config_opens_nothing(start_proxy):
    proxy = await start_proxy(admin_token="open-sesame")
    cookie = cookie_of(await sign_in(proxy, "open-sesame"))
    config = proxy.services.config.model_copy(update={"admin_token": None})
    await proxy.client.app[PROXY].use(config)
    assert [await status(proxy, given) for given in ({}, cookie)] == [401, 401]
    assert (await proxy.client.get("/metrics")).status == 200


async def test_the_cookie_is_guarded_and_never_reaches_a_vendor(proxy, vendor):
    response = await sign_in(proxy, proxy.admin_token, {"X-Forwarded-Proto": "https"})
    assert response.headers["Set-Cookie"].endswith("HttpOnly; SameSite=Lax; Secure")
    assert proxy.admin_token not in response.headers["Set-Cookie"]
    await proxy.chat(headers={"Cookie": cookie_of(response)["Cookie"] + "; theirs=1"})
    assert vendor.last.headers["Cookie"] == "theirs=1"


@pytest.mark.parametrize("wanted", ["//a.example", "https://a.example", "dashboard\r\nA: b", ""])
async def test_signing_in_leads_only_to_our_own_pages(proxy, wanted):
    response = await sign_in(proxy, proxy.admin_token, next=wanted)
    assert response.headers["Location"] == "dashboard"


async def test_a_token_file_as_people_save_it(start_proxy, tmp_path):
    (tmp_path / "data").mkdir(exist_ok=True)
    (tmp_path / "data/admin_token").write_bytes(b"\xef\xbb\xbfmy-token\r\n")
    assert await status(await start_proxy(), {"Authorization": "Bearer my-token"}) == 200


async def test_an_unusable_token_file_is_named_and_kept(start_proxy, tmp_path):
    (tmp_path / "data").mkdir(exist_ok=True)
    (path := tmp_path / "data/admin_token").write_text("my-token\n# a note\n")
    with pytest.raises(ConfigError, match="admin_token: write one line"):
        await start_proxy()
    assert path.read_text() == "my-token\n# a note\n"


async def test_an_unrelated_reload_keeps_the_token(proxy, tmp_path):
    signed = {"Authorization": f"Bearer {proxy.admin_token}"}
    (tmp_path / "data/admin_token").unlink()
    await proxy.client.app[PROXY].use(proxy.services.config.model_copy(update={"state_mb": 9}))
    assert await status(proxy, signed) == 200
