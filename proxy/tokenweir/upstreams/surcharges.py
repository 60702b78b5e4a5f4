"""Prices the units that cost something other than a text token: audio, images and hosted tools."""

from collections.abc import Mapping

from tokenweir_policies.core.costs import ModelInfo, Usage

# The text price that `ModelInfo.bill` has already charged for each of these tokens.
_BILLED_AS = {
    "cache_image_read_tokens": "cached_input",
    "input_audio_tokens": "input",
    "input_image_tokens": "input",
    "input_video_tokens": "input",
    "output_audio_tokens": "output",
    "output_image_tokens": "output",
}
# OpenAI's and Anthropic's fees, in billionths of a dollar, for a model that lists none.
_USUAL_FEES = {"web_searches": 10_000_000, "storage_searches": 2_500_000}
# A model that lists no price for these bills them as text. The same is not known of audio.
_OFTEN_AS_TEXT = frozenset(unit for unit in _BILLED_AS if "audio" not in unit)


def surcharge(
    info: ModelInfo, usage: Usage, counts: Mapping[str, int], discount: float
) -> tuple[int, bool]:
    """What `counts` add to the bill for `usage`, and whether that is an estimate.

    The prices in `info` have the `discount` already. It is for the fees that `info` lacks.
    """
    price, total, is_estimate = info.price_at(usage.input), 0.0, False
    # A token is of one kind at most, and vendors' counts of a kind include the cached ones.
    left = {
        "input": usage.input - usage.cached - usage.written,
        "cached_input": usage.cached,
        "output": usage.output,
    }
    for unit, count in counts.items():
        if unit in info.long_write_multipliers:
            continue
        if (own := info.unit_prices.get(unit)) is None:
            total += count * _USUAL_FEES.get(unit, 0) * (1 - discount)
            is_estimate |= unit not in _OFTEN_AS_TEXT
        elif text := _BILLED_AS.get(unit):
            cached = counts.get("cache_image_read_tokens", 0) if unit == "input_image_tokens" else 0
            tokens = max(0, min(count - cached, left[text]))
            left[text] -= tokens
            total += tokens * (own - getattr(price, text))
        else:
            total += count * own
    return round(total), is_estimate
