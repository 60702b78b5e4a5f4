import json
import tomllib
from importlib.resources import files

import pytest
from yarl import URL

from tests.support import model as pretend
from tests.support.messages import prose, user
from tokenweir.apis.chat.requests import ChatDialect
from tokenweir.apis.raw_json import encode
from tokenweir.apis.responses.requests import ResponsesDialect
from tokenweir.config.model import Config
from tokenweir.upstreams.upstream import Upstream
from tokenweir.vendors.profiles import TRAIT_NAMES, profile_for, vendor_at


@pytest.mark.parametrize(
    ("url", "settings", "model", "traits"),
    [
        (
            "https://api.openai.com/v1",
            {},
            "gpt-6-luna",
            {"cap_field": "max_completion_tokens", "can_skip_cache": True},
        ),
        ("https://x.openai.azure.com", {}, "gpt-5.4", {"reasons": False, "can_skip_cache": False}),
        (
            "https://api.anthropic.com",
            {},
            "claude-haiku-5-5",
            {"prompt_cache": "markers", "cache_min_tokens": 512},
        ),
        (
            "https://api.anthropic.com/v1",
            {"kind": "openai"},
            "claude-opus-4-6",
            {"prompt_cache": "none"},
        ),
        (
            "https://openrouter.ai/api/v1",
            {},
            "anthropic/claude-opus-4.6",
            {"cache_min_tokens": 4096},
        ),
        (
            "https://generativelanguage.googleapis.com/v1beta/openai",
            {},
            "gemini-2.5-pro",
            {"cache_min_tokens": 2048},
        ),
        (
            "https://api.deepseek.com",
            {},
            "deepseek-flash",
            {"cap_field": "max_tokens", "reasons": True},
        ),
        (
            "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
            {},
            "qwen-plus",
            {"cache_lifetime_seconds": 600},
        ),
        ("https://api.mistral.ai/v1", {}, "mistral-large", {"streamed_usage": False}),
        ("https://api.mistral.ai/v1", {"streamed_usage": True}, "m", {"streamed_usage": True}),
        (
            "http://127.0.0.1:11434/v1",
            {},
            "gpt-6-copy",
            {"cap_field": "max_tokens", "cache_min_tokens": 16},
        ),
        ("http://127.0.0.1:8000/v1", {"vendor": "vllm"}, "m", {"cache_min_tokens": 16}),
    ],
)
def test_a_profile_follows_the_url_the_model_and_the_settings(url, settings, model, traits):
    upstream = Upstream("u", Config(upstreams={"u": {"base_url": url, **settings}}))
    profile = upstream.profile(model)
    assert {name: getattr(profile, name) for name in traits} == traits


def test_every_key_of_a_rule_is_a_trait():
    known = tomllib.loads(files("tokenweir.vendors").joinpath("vendors.toml").read_text())
    assert {key for rule in known["rules"] for key in rule} <= TRAIT_NAMES | {"vendors", "models"}


@pytest.mark.parametrize(
    ("url", "vendor"),
    [
        ("https://shop.openai.azure.com", "azure"),
        ("https://shop.services.ai.azure.com", "azure"),
        ("https://my-vm.eastus.cloudapp.azure.com/v1", "unknown"),
        ("https://bedrock-runtime.us-east-1.amazonaws.com/openai/v1", "bedrock"),
        ("https://ec2-1.compute.amazonaws.com/v1", "unknown"),
        ("https://europe-west4-aiplatform.googleapis.com/v1", "vertex"),
    ],
)
def test_only_a_vendors_own_hosts_match(url, vendor):
    assert vendor_at(URL(url)) == vendor


@pytest.mark.parametrize("dialect", [ChatDialect(), ResponsesDialect()])
@pytest.mark.parametrize(
    ("model", "effort"),
    [("gpt-6-luna", "low"), ("gpt-5-pro", "high"), ("gpt-5.4", None), ("gpt-4o", None)],
)
def test_our_own_calls_think_little_and_never_switch_thinking_on(dialect, model, effort):
    asked = json.loads(encode(dialect.question("i", "t", 99, profile_for("openai", model, {}))))
    assert (asked.get("reasoning_effort") or asked.get("reasoning", {}).get("effort")) == effort


@pytest.mark.parametrize(
    ("vendor", "model", "switch"),
    [("qwen", "qwen3-32b", False), ("qwen", "qwen3-30b-thinking", None), ("vllm", "qwen3", None)],
)
def test_our_own_calls_do_not_ask_qwen_to_think_outside_a_stream(vendor, model, switch):
    asked = ChatDialect().question("i", "t", 99, profile_for(vendor, model, {}))
    assert asked.get("enable_thinking") is switch


async def test_single_use_prompts_skip_the_charge_for_a_cache_write(start_proxy, vendor):
    upstream = {"prompt_cache": "automatic", "cache_min_tokens": 500}
    proxy = await start_proxy(upstream, policies={"prompt_cache": {"single_use": True}})
    await proxy.chat([user(prose(0, 990))], model="gpt-6.2-sol")
    assert vendor.last.body["prompt_cache_options"] == {"mode": "explicit"}
    assert (await proxy.booked()).saved == {"prompt_cache": 1000 * (2500 - 2000)}
    await proxy.chat([user(prose(0, 990))], model="gpt-4o")
    assert "prompt_cache_options" not in vendor.last.body


@pytest.mark.parametrize(
    ("name", "base_path", "path", "key_header"),
    [
        ("bedrock", "/openai/v1", "/openai/v1/chat/completions", "Authorization"),
        ("bedrock", "/anthropic", "/anthropic/v1/messages", "x-api-key"),
        (
            "vertex",
            "/v1/endpoints/openapi",
            "/v1/endpoints/openapi/chat/completions",
            "Authorization",
        ),
    ],
)
async def test_a_cloud_gets_the_callers_token(
    start_proxy, vendor, name, base_path, path, key_header
):
    vendor.answer = pretend.answer
    proxy = await start_proxy(
        {"base_url": vendor.url.removesuffix("/v1") + base_path, "vendor": name}
    )
    assert (await proxy.chat(key="token")).status == 200
    assert (vendor.last.path, vendor.last.headers[key_header].split()[-1]) == (path, "token")
