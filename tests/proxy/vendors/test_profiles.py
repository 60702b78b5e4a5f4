import pytest

from tests.support.messages import prose, user
from tokenweir.config.model import Config
from tokenweir.upstreams.upstream import Upstream


@pytest.mark.parametrize(
    ("url", "settings", "model", "traits"),
    [
        (
            "https://api.openai.com/v1",
            {},
            "gpt-6-luna",
            {"cap_field": "max_completion_tokens", "can_skip_cache": True},
        ),
        ("https://x.openai.azure.com", {}, "gpt-5.4", {"reasons": True, "can_skip_cache": False}),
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
    assert upstream.profile(model)._asdict().items() >= traits.items()


async def test_single_use_prompts_skip_the_charge_for_a_cache_write(start_proxy, vendor):
    upstream = {"prompt_cache": "automatic", "cache_min_tokens": 500}
    proxy = await start_proxy(upstream, policies={"prompt_cache": {"single_use": True}})
    await proxy.chat([user(prose(0, 990))], model="gpt-6.2-sol")
    assert vendor.last.body["prompt_cache_options"] == {"mode": "explicit"}
    assert (await proxy.booked()).saved == {"prompt_cache": 1000 * (2500 - 2000)}
    await proxy.chat([user(prose(0, 990))], model="gpt-4o")
    assert "prompt_cache_options" not in vendor.last.body
