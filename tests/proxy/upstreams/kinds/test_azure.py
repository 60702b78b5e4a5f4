import aiohttp
import pytest
from openai import AsyncAzureOpenAI

from tests.support import model
from tests.support.messages import user


@pytest.mark.parametrize(
    ("settings", "path"),
    [
        ({}, "/openai/v1/chat/completions"),
        (
            {"api_version": "2026-01-01"},
            "/openai/deployments/a%2Fb/chat/completions?api-version=2026-01-01",
        ),
    ],
)
async def test_an_openai_client_reaches_azure(start_proxy, vendor, settings, path):
    proxy = await start_proxy({"kind": "azure", **settings})
    assert (await proxy.chat(model="a/b")).status == 200
    assert (vendor.last.path, vendor.last.headers["api-key"]) == (path, "sk-caller")
    await proxy.chat(key="eyJ.a.token")
    assert vendor.last.headers["authorization"] == "Bearer eyJ.a.token"


@pytest.mark.parametrize(
    ("kind", "paths", "key"),
    [
        ("openai", ["/v1/chat/completions", "/v1/responses"], ("authorization", "Bearer k")),
        (
            "azure",
            [
                "/openai/deployments/strong/chat/completions?api-version=2026-01-01",
                "/openai/responses?api-version=2026-01-01",
            ],
            ("api-key", "k"),
        ),
    ],
)
async def test_an_azure_client_reaches_either(start_proxy, vendor, kind, paths, key):
    proxy, vendor.answer = await start_proxy({"kind": kind}, apps={"shop": {}}), model.answer
    endpoint = str(proxy.client.make_url("/apps/shop"))
    client = AsyncAzureOpenAI(
        azure_endpoint=endpoint, azure_deployment="strong", api_key="k", api_version="2026-01-01"
    )
    await client.chat.completions.create(model="overruled", messages=[user("Hm?")])
    await client.responses.create(model="strong", input="Hm?")
    assert [each.path for each in vendor.received] == paths
    assert vendor.last.headers[key[0]] == key[1]
    assert [(e.app, e.model, e.cost) for e in proxy.entries] == [("shop", "strong", 2_500_000)] * 2


async def test_a_deployment_in_the_path_hides_no_other_model(start_proxy, vendor):
    proxy = await start_proxy(apps={"default": {"models": ["cheap"]}})
    path = "/openai/deployments/cheap"
    await proxy.client.post(f"{path}/embeddings", data=b'\n{"model": "strong"}')
    form = aiohttp.FormData({"model": "strong"}, default_to_multipart=True)
    assert (await proxy.client.post(f"{path}/audio/transcriptions", data=form)).status == 403
    assert vendor.last.body == {"model": "cheap"}
