from aiohttp import web

from tests.support.processes import free_port
from tests.support.vendor import Vendor


def listing(*names):
    async def answer(request, _):
        return web.json_response({"data": [{"id": name} for name in names]})

    return answer


async def test_the_list_covers_every_upstream_and_leaks_no_key(start_proxy, vendor, aiohttp_server):
    other = await Vendor().start(aiohttp_server)
    vendor.answer, other.answer = listing("gpt", "claude-unreachable"), listing("claude-1")
    upstreams = {
        "main": {"base_url": vendor.url},
        "claude": {
            "base_url": other.url,
            "kind": "anthropic",
            "models": ["claude-[0-9]", "claude-u*"],
        },
        "down": {"base_url": f"http://127.0.0.1:{free_port()}", "models": ["local"]},
    }
    proxy = await start_proxy(upstreams=upstreams, apps={"narrow": {"models": ["g*"]}})
    models = (await proxy.sdk().models.list()).data
    assert [(m.id, m.owned_by) for m in models] == [
        ("gpt", "main"),
        ("claude-1", "claude"),
        ("local", "down"),
    ]
    assert "sk-caller" in str(vendor.last.headers) and "sk-caller" not in str(other.last.headers)
    assert [m.id for m in (await proxy.sdk("/apps/narrow/v1").models.list()).data] == ["gpt"]
