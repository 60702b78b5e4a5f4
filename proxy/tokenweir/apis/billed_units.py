"""Reads what a reply bills beyond its five token counts. Units have genai-prices' names."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tokenweir.apis.usage import ReportedUsage, count_at, read_usage
from tokenweir_policies.core.costs import NANOS_PER_USD, Usage

Counts = dict[str, int]

LONG_WRITES = ("cache_write_1h_tokens", "cache_write_12h_tokens")

_USAGE_UNITS = {
    "cache_creation.ephemeral_1h_input_tokens": "cache_write_1h_tokens",
    "prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens": (
        "cache_write_1h_tokens"
    ),
    "input_tokens_details.cache_write_tokens_details.ttl_12h_tokens": "cache_write_12h_tokens",
    "prompt_tokens_details.audio_tokens": "input_audio_tokens",
    "prompt_tokens_details.image_tokens": "input_image_tokens",
    "prompt_tokens_details.video_tokens": "input_video_tokens",
    "input_tokens_details.audio_tokens": "input_audio_tokens",
    "input_tokens_details.image_tokens": "input_image_tokens",
    "completion_tokens_details.audio_tokens": "output_audio_tokens",
    "completion_tokens_details.image_tokens": "output_image_tokens",
    "output_tokens_details.audio_tokens": "output_audio_tokens",
    "output_tokens_details.image_tokens": "output_image_tokens",
    "cached_tokens_details.cached_image_tokens": "cache_image_read_tokens",
    "server_tool_use.web_search_requests": "web_searches",
}
_CALL_UNITS = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_executions",
    "image_generation_call": "image_generations",
}
_STANDARD_TIERS = (None, "", "default", "standard", "auto")
_OWN_ITERATIONS = ("message", "fallback_message")
_DEFAULT_IMAGE_MODEL = "gpt-image-1"
_NANOS_PER_TICK = 0.1
_MAX_COST_USD = 10**6


def _as_tree(paths: Mapping[str, str]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path, unit in paths.items():
        *parents, name = path.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = unit
    return tree


_UNIT_TREE = _as_tree(_USAGE_UNITS)


class Inference(NamedTuple):
    """One run of a model within a call."""

    kind: str
    """`message` for the call's own work, else such as `compaction`, `declined` or `image_gen`."""
    model: str | None
    """None for the model that answered."""
    usage: Usage
    counts: Counts


def read_counts(reported: Mapping[str, Any], tree: Mapping[str, Any] = _UNIT_TREE) -> Counts:
    """The units in one `usage` object. Most replies have none."""
    counts: Counts = {}
    for name, value in reported.items():
        if value and (branch := tree.get(name)):
            if type(branch) is str:
                if count := count_at(reported, [[name]]):
                    counts[branch] = count
            elif type(value) is dict:
                counts |= read_counts(value, branch)
    return counts


def read_hosted_calls(hosted: Mapping[str, Any]) -> Counts:
    """The vendor's own figures replace what we counted among the output items."""
    counts = {unit: count_at(hosted, [["calls", call]]) for call, unit in _CALL_UNITS.items()}
    if type(hosted.get("web_search")) is dict:
        counts["web_searches"] = count_at(hosted, [["web_search", "num_requests"]])
    if count_at(hosted, [["image_gen", "output_tokens"]]):
        del counts["image_generations"]
    return {unit: count for unit, count in counts.items() if count}


def read_tier(report: ReportedUsage) -> str | None:
    """None for the standard price. Anthropic's `speed` is what OpenAI calls a tier."""
    if reported := report.reported:
        if reported.get("speed") == "fast":
            return "fast"
        # Anthropic's other tier, `priority`, is prepaid capacity with no price per token.
        if reported.get("service_tier") == "batch":
            return "batch"
    return None if report.service_tier in _STANDARD_TIERS else report.service_tier


def read_cost(reported: Mapping[str, Any]) -> int | None:
    """What the vendor says it charged, in billionths of a dollar."""
    cost = reported.get("cost")
    if type(cost) is dict:  # Perplexity
        cost = cost.get("total_cost")
    elif cost is None:
        ticks = reported.get("cost_in_usd_ticks")  # xAI
        if type(ticks) is not int or ticks.bit_length() > 63:
            return None
        cost = ticks * _NANOS_PER_TICK / NANOS_PER_USD
    amounts: list[Any] = [cost]
    if reported.get("is_byok"):
        # With the caller's own key, OpenRouter's `cost` is only its fee.
        details = reported.get("cost_details")
        amounts.append(details.get("upstream_inference_cost") if type(details) is dict else None)
    if all(type(each) in (int, float) and 0 <= each < _MAX_COST_USD for each in amounts):
        return round(float(sum(amounts)) * NANOS_PER_USD)
    return None


def read_iterations(reported: Mapping[str, Any]) -> tuple[list[Inference], str | None]:
    """Anthropic's record of each run, and the fallback model if one answered."""
    if type(listed := reported.get("iterations")) is not list:
        return [], None
    listed = [each for each in listed if type(each) is dict]
    fallback = next((_model(e) for e in listed if e.get("type") == "fallback_message"), None)
    runs = []
    for each in listed:
        kind, model = str(each.get("type")), _model(each)
        if kind in _OWN_ITERATIONS:
            is_declined = fallback and model and model != fallback
            kind, model = ("declined", model) if is_declined else ("message", None)
        if usage := read_usage(each):
            runs.append(Inference(kind, model, usage, read_counts(each)))
    return runs, fallback


def read_image_generation(hosted: Mapping[str, Any]) -> list[Inference]:
    """The image tool runs a model of its own."""
    if type(reported := hosted.get("image_gen")) is not dict or not (usage := read_usage(reported)):
        return []
    counts = read_counts(reported)
    if not reported.get("output_tokens_details"):
        counts["output_image_tokens"] = usage.output
    model = _model(hosted, "image_model") or _DEFAULT_IMAGE_MODEL
    return [Inference("image_gen", model, usage, counts)]


def _model(fields: Mapping[str, Any], name: str = "model") -> str | None:
    return model if type(model := fields.get(name)) is str else None
