from datetime import UTC, datetime

import pytest
import yaml
from genai_prices import Usage as TheirUsage
from genai_prices import calc_price

from tokenweir.config.model import Config
from tokenweir.config.money import PriceSettings
from tokenweir.upstreams.prices import lines_to_paste
from tokenweir.upstreams.upstream import Upstream
from tokenweir_policies.core.costs import NANOS_PER_USD, Usage

NOON = datetime(2027, 1, 4, 12, tzinfo=UTC)


def upstream(url="https://api.openai.com/v1", prices=None, **settings):
    return Upstream(
        "u", Config(upstreams={"u": {"base_url": url, **settings}}, prices=prices or {})
    )


@pytest.mark.parametrize("tier", [None, "priority"])
@pytest.mark.parametrize("tokens", [5_000, 272_000, 272_001])
def test_the_bill_matches_the_price_table(tokens, tier):
    bill = (
        upstream()
        .model_info("gpt-6.2-sol", NOON.timestamp(), tier)
        .bill(Usage(tokens, 3000, 1000, 70))
    )
    usage = TheirUsage(
        input_tokens=tokens, cache_read_tokens=3000, cache_write_tokens=1000, output_tokens=70
    )
    context = {"service_tier": tier} if tier else None
    theirs = calc_price(usage, "gpt-6.2-sol", genai_request_timestamp=NOON, price_context=context)
    assert bill == round(theirs.total_price * NANOS_PER_USD)


def test_prices_follow_the_time_of_day():
    deepseek = upstream("https://api.deepseek.com")
    peak = deepseek.model_info("deepseek-v4-pro", NOON.replace(hour=2).timestamp())
    assert (
        peak.price.input == 2 * deepseek.model_info("deepseek-v4-pro", NOON.timestamp()).price.input
    )


def test_a_price_without_a_cached_rate_does_not_hide_the_cache():
    model_info = upstream(prices={"m": PriceSettings(input=1, output=1)}).model_info("m", 0)
    assert (
        model_info.prompt_cost(2000, 2000, cached=True)
        < model_info.bill(Usage(2000, cached=2000)) / 5
    )


def test_the_most_exact_override_wins():
    prices = {name: PriceSettings(input=n, output=0) for n, name in enumerate(["*", "m-*", "m-1"])}
    inputs = [upstream(prices=prices).model_info(m, 0).price.input for m in ("x", "m-2", "m-1")]
    assert inputs == [0, 1000, 2000]


@pytest.mark.parametrize(
    ("url", "model", "settings", "mode"),
    [
        ("https://api.openai.com/v1", "gpt-6-luna", {}, "automatic"),
        ("https://openrouter.ai/api/v1", "anthropic/claude-sonnet-5.6", {}, "markers"),
        ("https://openrouter.ai/api/v1", "openai/gpt-6-luna", {}, "automatic"),
        ("http://127.0.0.1:1/v1", "mine", {}, "automatic"),
        ("http://127.0.0.1:1/v1", "mine", {"prompt_cache": "none"}, "none"),
    ],
)
def test_the_cache_mode_follows_the_vendor_and_model(url, model, settings, mode):
    assert upstream(url, **settings).model_info(model, 0).cache.mode == mode


@pytest.mark.parametrize("day", [9, 10], ids=["Saturday", "Sunday"])
def test_deepseek_has_no_peak_at_weekends(day):
    deepseek = upstream("https://api.deepseek.com")
    weekend = deepseek.model_info("deepseek-v4-pro", NOON.replace(day=day, hour=2).timestamp())
    assert weekend.price == deepseek.model_info("deepseek-v4-pro", NOON.timestamp()).price


@pytest.mark.parametrize(
    ("vendor", "model", "url"),
    [
        ("openai", "text-embedding-3-small", "https://api.openai.com/v1"),
        (None, "text-embedding-3-small", "https://api.openai.com/v1"),
        ("azure", "text-embedding-3-large", "https://mine.openai.azure.com"),
        ("gemini", "gemini-embedding-001", "https://generativelanguage.googleapis.com/v1beta"),
        ("openrouter", "anthropic/claude-sonnet-5.6", "https://openrouter.ai/api/v1"),
        ("mistral", "codestral-latest", "https://api.mistral.ai/v1"),
        ("openai", "claude-sonnet-5-6", "https://api.anthropic.com/v1"),
    ],
)
def test_a_private_host_has_its_vendors_prices(vendor, model, url):
    private = upstream("http://127.0.0.1/v1", vendor=vendor).model_info(model, NOON.timestamp())
    assert private.is_known
    assert private.price == upstream(url).model_info(model, NOON.timestamp()).price


def test_the_lines_to_paste_name_every_token_price():
    [given] = yaml.safe_load(lines_to_paste(["m"]))["prices"].values()
    assert given.keys() == PriceSettings.model_fields.keys() - {"currency"}


def test_the_fallback_price_needs_a_known_currency():
    price = {"input": 1, "output": 1, "currency": "CNY"}
    with pytest.raises(ValueError, match="currency"):
        Config(upstreams={"u": {"base_url": "http://127.0.0.1"}}, fallback_price=price)
