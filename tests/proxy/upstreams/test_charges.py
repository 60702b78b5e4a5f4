import json
from datetime import UTC, datetime

import pytest
from genai_prices import Usage as TheirUsage
from genai_prices import calc_price

from tokenweir.apis.usage import read_usage_report
from tokenweir.config.model import Config
from tokenweir.upstreams.charges import price_call
from tokenweir.upstreams.upstream import Upstream
from tokenweir_policies.core.costs import NANOS_PER_USD, Usage

NOON = datetime(2027, 1, 4, 12, tzinfo=UTC)
OPUS, SONNET, HAIKU, SOL = "claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-5-5", "gpt-6.2-sol"
TOKENS = {"input_tokens": 10_000, "output_tokens": 1000}
CHAT = {"prompt_tokens": 10_000, "completion_tokens": 1000}
ONE_HOUR = {
    "cache_creation_input_tokens": 50_000,
    "cache_creation": {"ephemeral_1h_input_tokens": 40_000, "ephemeral_5m_input_tokens": 10_000},
}
OWN = {"input": 1, "output": 1}


def charge(requested, usage, vendor=None, settings=None, is_batch=False, **reply):
    upstreams = {"u": {"base_url": "http://127.0.0.1/v1", "vendor": vendor}}
    upstream = Upstream("u", Config(upstreams=upstreams, **settings or {}))
    report = read_usage_report(json.dumps({"usage": usage, **reply}).encode())
    return price_call(upstream, requested, report, NOON.timestamp(), Usage, is_batch=is_batch)


def usd(charged):
    return pytest.approx(charged.cost / NANOS_PER_USD, abs=1e-9)


def run(kind, input, output, **fields):
    return {"type": kind, "input_tokens": input, "output_tokens": output, **fields}


@pytest.mark.parametrize(
    ("fields", "cost", "units"),
    [
        ({"speed": "standard", "service_tier": "standard", "inference_geo": "global"}, 0.06, {}),
        ({"service_tier": "priority"}, 0.06, {}),
        (ONE_HOUR, 0.06 + 0.32 + 0.05, {"cache_write_1h_tokens": 40_000}),
        ({"speed": "fast"}, 0.12, {"service_tier": "fast"}),
        ({"service_tier": "batch"}, 0.03, {"service_tier": "batch"}),
        ({"inference_geo": "us"}, 0.066, {"region": "us"}),
        (
            {"server_tool_use": {"web_search_requests": 3, "web_fetch_requests": 9}},
            0.09,
            {"web_searches": 3},
        ),
    ],
)
def test_each_of_claudes_units(fields, cost, units):
    charged = charge(OPUS, TOKENS | fields)
    assert (usd(charged), charged.units, charged.is_estimated) == (cost, units, False)


def test_multipliers_stack_on_tokens_and_leave_fees_alone():
    fields = {"speed": "fast", "inference_geo": "us", "server_tool_use": {"web_search_requests": 1}}
    assert usd(charge(OPUS, TOKENS | ONE_HOUR | fields)) == 0.43 * 2 * 1.1 + 0.01


def test_a_configured_price_has_the_same_surcharges():
    usage = TOKENS | ONE_HOUR | {"server_tool_use": {"web_search_requests": 1}}
    assert usd(charge(OPUS, usage, settings={"prices": {OPUS: OWN}})) == 0.011 + 0.0925 + 0.01


def test_a_search_model_is_billed_the_search_that_it_does_not_report():
    charged = charge("gpt-5-search-api", CHAT)
    assert (charged.units, charged.is_estimated) == ({"web_searches": 1}, True)
    assert usd(charged) == 0.0125 + 0.01 + 0.01


@pytest.mark.parametrize(("model", "cost"), [(SOL, 0.04 + 0.01), ("gpt-6-luna", 0.0025 + 0.0005)])
def test_twelve_hour_writes(model, cost):
    split = {"ttl_12h_tokens": 10_000, "ttl_30m_tokens": 0}
    details = {"cache_write_tokens": 10_000, "cache_write_tokens_details": split}
    assert usd(charge(model, TOKENS | {"input_tokens_details": details})) == cost


@pytest.mark.parametrize("own_runs", [[], [run("message", 10_000, 1000)]])
def test_compaction_and_advisors_are_billed_beside_the_answer(own_runs):
    runs = [run("compaction", 180_000, 3000), run("advisor_message", 5000, 500, model=OPUS)]
    charged = charge(SONNET, TOKENS | {"iterations": runs + own_runs})
    assert (usd(charged), charged.is_estimated) == (0.03 + 0.39 + 0.03, False)
    assert charged.usage == Usage(195_000, output=4500)
    assert charged.units["advisor_message_model"] == OPUS


def test_a_call_that_only_compacts():
    usage = {"input_tokens": 0, "output_tokens": 0, "iterations": [run("compaction", 180_000, 0)]}
    assert usd(charge(SONNET, usage)) == 0.36


def test_short_runs_do_not_add_up_to_a_long_prompt():
    usage = {"input_tokens": 120_000, "iterations": [run("message", 60_000, 0)] * 2}
    assert usd(charge(HAIKU, usage)) == 0.012


@pytest.mark.parametrize(("output", "cost"), [(0, 0.07), (100, 0.072)])
def test_a_declined_run_is_billed_at_its_own_model(output, cost):
    runs = [
        run("message", 10_000, output, model=OPUS),
        run("fallback_message", 10_000, 1000, model=SONNET),
    ]
    charged = charge(OPUS, TOKENS | {"iterations": runs}, model=OPUS)
    assert (charged.model, usd(charged), charged.is_estimated) == (SONNET, cost, not output)


def test_audio_matches_the_price_table():
    details = {
        "prompt_tokens_details": {"audio_tokens": 6000},
        "completion_tokens_details": {"audio_tokens": 700},
    }
    usage = TheirUsage(**TOKENS, input_audio_tokens=6000, output_audio_tokens=700)
    theirs = calc_price(usage, "gpt-audio", provider_id="openai", genai_request_timestamp=NOON)
    assert usd(charge("gpt-audio", CHAT | details)) == float(theirs.total_price)
    assert charge("gpt-4o", CHAT | details).is_estimated


def test_hosted_calls_are_counted_unless_the_vendor_counts_them():
    search = {"type": "web_search_call", "action": {"type": "search"}}
    page = {"type": "web_search_call", "action": {"type": "open_page"}}
    output = [search, search, page, {"type": "file_search_call"}]
    assert usd(charge(SOL, TOKENS, output=output)) == 0.03 + 0.02 + 0.0025
    counted = {"web_search": {"num_requests": 1}, "image_gen": {"input_tokens": 0}}
    assert usd(charge(SOL, TOKENS, output=output, tool_usage=counted)) == 0.03 + 0.01 + 0.0025


@pytest.mark.parametrize("item", ["code_interpreter_call", "image_generation_call"])
def test_a_hosted_call_with_no_price_makes_an_estimate(item):
    charged = charge(SOL, TOKENS, output=[{"type": item}])
    assert (usd(charged), charged.is_estimated) == (0.03, True)


@pytest.mark.parametrize("model", [None, "gpt-image-1.5"])
def test_the_image_tool_is_billed_at_its_own_model(model):
    drawn = {"input_tokens": 300, "output_tokens": 4000, "cached_tokens": 100}
    drawn["input_tokens_details"] = {"image_tokens": 200, "text_tokens": 100}
    drawn["cached_tokens_details"] = {"cached_image_tokens": 60, "cached_text_tokens": 40}
    charged = charge(
        SOL,
        TOKENS,
        output=[{"type": "image_generation_call"}],
        tools=[{"type": "image_generation", "model": model}],
        tool_usage={"image_gen": drawn},
    )
    usage = TheirUsage(
        input_tokens=300,
        input_image_tokens=200,
        cache_read_tokens=100,
        cache_image_read_tokens=60,
        output_tokens=4000,
        output_image_tokens=4000,
    )
    theirs = calc_price(usage, model or "gpt-image-1", provider_id="openai")
    assert (usd(charged), charged.is_estimated) == (0.03 + float(theirs.total_price), False)


@pytest.mark.parametrize(
    ("fields", "cost"),
    [
        ({"cost": 0.5}, 0.5),
        ({"cost": 0}, 0),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 0.21),
        ({"cost": 0.2, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.2}}, 0.2),
        ({"cost": {"total_cost": 0.25}}, 0.25),
        ({"cost_in_usd_ticks": 10**9}, 0.1),
    ],
)
@pytest.mark.parametrize("model", [SOL, "mine", "unpriced"])
def test_the_vendors_cost_wins(model, fields, cost):
    charged = charge(model, CHAT | fields, settings={"prices": {"mine": OWN}})
    assert (usd(charged), charged.is_estimated) == (cost, False)


@pytest.mark.parametrize("junk", [-1, "1", True, 1e300, 10**30, [1, {"type": []}], {"a": []}, None])
def test_figures_that_make_no_sense_are_ignored(junk):
    names = "cost cost_in_usd_ticks iterations speed inference_geo cache_creation server_tool_use"
    usage = CHAT | dict.fromkeys(names.split(), junk)
    assert usd(charge(SOL, usage, model=junk, tool_usage=junk, tools=junk)) == 0.03


@pytest.mark.parametrize(
    ("requested", "answered", "priced", "billed"),
    [
        ("gpt-6-luna", SOL, [], SOL),
        ("gpt-6-luna", SOL, ["gpt-6-luna"], SOL),
        ("gpt-6-luna", "nobody-knows", [], "gpt-6-luna"),
        ("gpt-6-luna", "", [], "gpt-6-luna"),
        ("gpt-4o", "gpt-4o-2024-08-06", [], "gpt-4o"),
        ("gpt-4o", "gpt-4o-2024-05-13", ["gpt-4o"], "gpt-4o"),
        ("gpt-4o", "gpt-4o-2024-08-06", ["gpt-4o", "*"], "gpt-4o"),
        ("gpt-4o", "gpt-4o-2024-08-06", ["gpt-4o-2024-08-06"], "gpt-4o-2024-08-06"),
        ("deployment", SOL, [], SOL),
        ("deployment", SOL, ["deployment"], "deployment"),
        ("mine", "other", ["mine", "other"], "other"),
    ],
)
def test_whose_price_applies(requested, answered, priced, billed):
    settings = {"prices": dict.fromkeys(priced, OWN), "fallback_price": {"input": 9, "output": 9}}
    charged = charge(requested, CHAT, settings=settings, model=answered)
    assert charged == charge(billed, CHAT, settings=settings)
    assert not charged.is_estimated


def test_the_fallback_price_is_an_estimate():
    charged = charge("new", CHAT, settings={"fallback_price": OWN})
    assert (usd(charged), charged.is_estimated) == (0.011, True)
    assert charge("new", CHAT).cost is charge("new", CHAT, service_tier="flex").cost is None


@pytest.mark.parametrize(
    ("vendor", "model"),
    [
        ("openai", SOL),
        ("openai", "text-embedding-3-small"),
        ("azure", SOL),
        ("azure", "gpt-4o-mini"),
        ("anthropic", OPUS),
        ("anthropic", "claude-3-haiku-20240307"),
        ("anthropic", "mine"),
    ],
)
def test_a_batch_is_half_price(vendor, model):
    settings = {"prices": {"mine": OWN}}
    batch = charge(model, TOKENS, vendor, settings, is_batch=True, service_tier="default")
    assert (2 * batch.cost, batch.is_estimated) == (
        charge(model, TOKENS, vendor, settings).cost,
        False,
    )
