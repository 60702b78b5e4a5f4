"""Every field of the official SDKs' usage types is priced, or is listed here as free."""

import json
import typing

import anthropic.types
import anthropic.types.beta
import openai.types
import pytest
from openai.types.create_embedding_response import Usage as EmbeddingUsage
from openai.types.responses import ResponseUsage
from openai.types.responses.response import ToolUsage
from pydantic import BaseModel

from tokenweir.apis.usage import read_usage_report
from tokenweir.config.model import Config
from tokenweir.upstreams.charges import price_call
from tokenweir.upstreams.upstream import Upstream
from tokenweir_policies.core.costs import Usage

PART_OF_A_TOTAL = {
    "completion_tokens_details.accepted_prediction_tokens",
    "completion_tokens_details.rejected_prediction_tokens",
    "completion_tokens_details.reasoning_tokens",
    "completion_tokens_details.text_tokens",
    "prompt_tokens_details.text_tokens",
    "output_tokens_details.reasoning_tokens",
    "output_tokens_details.thinking_tokens",
    "input_tokens_details.cache_write_tokens_details.ttl_30m_tokens",
    "cache_creation.ephemeral_5m_input_tokens",
    "iterations.cache_creation.ephemeral_5m_input_tokens",
    "image_gen.input_tokens_details.text_tokens",
    "image_gen.output_tokens_details.text_tokens",
    "image_gen.cached_tokens_details.cached_text_tokens",
}
FREE = {
    "server_tool_use.web_fetch_requests",
    # A credit shows in the token counts, as reads in place of writes.
    "fallback_credit.status.type",
    "fallback_credit.status.reason",
    "fallback_credit.status.remove_to_redeem",
}
# Values that change the price, for the fields that are not counts.
NAMES = {
    "speed": "fast",
    "service_tier": "batch",
    "inference_geo": "us",
    "model": "claude-haiku-5-5",
    "type": "message",
}
CHAT = {"prompt_tokens": 9000, "completion_tokens": 900}
RESPONSES = {"input_tokens": 9000, "output_tokens": 900}
WRITTEN = RESPONSES | {"cache_creation_input_tokens": 50_000}
MESSAGES = WRITTEN | {"iterations": None}
IMAGE = RESPONSES | {
    "cached_tokens": 100,
    "output_tokens_details": {"image_tokens": 1},
    "input_tokens_details": {"image_tokens": 1},
}
CLAUDE = "claude-opus-5-6"
# Each type, where a reply holds it, a sample, and models that between them price every unit.
TYPES = [
    (openai.types.CompletionUsage, "usage", CHAT, ["gpt-6.2-sol", "gpt-audio", "gpt-image-1"]),
    (EmbeddingUsage, "usage", {}, ["text-embedding-3-small"]),
    (openai.types.BatchUsage, "usage", RESPONSES, ["gpt-6.2-sol"]),
    (
        ResponseUsage,
        "usage",
        RESPONSES | {"input_tokens_details": {"cache_write_tokens": 10}},
        ["gpt-6.2-sol"],
    ),
    (ToolUsage, "tool_usage", {"image_gen": IMAGE}, ["gpt-6.2-sol"]),
    (anthropic.types.Usage, "usage", MESSAGES, [CLAUDE]),
    (anthropic.types.MessageDeltaUsage, "usage", MESSAGES, [CLAUDE]),
    (anthropic.types.beta.BetaUsage, "usage", MESSAGES, [CLAUDE]),
    (anthropic.types.beta.BetaMessageDeltaUsage, "usage", MESSAGES, [CLAUDE]),
]
UPSTREAM = Upstream("u", Config(upstreams={"u": {"base_url": "http://127.0.0.1/v1"}}))


def models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for each in typing.get_args(annotation) for model in models_in(each)]


def paths_of(model):
    model.model_rebuild()
    for name, field in model.model_fields.items():
        if nested := models_in(field.annotation):
            yield from (f"{name}.{path}" for each in nested for path in paths_of(each))
        else:
            yield name


def with_value(fields, path, value):
    name, _, rest = path.partition(".")
    if name == "iterations":
        first = WRITTEN | {"type": "advisor_message"}
        return fields | {name: [with_value(first, rest, value) if value else first]}
    if value is None:
        return fields
    return fields | {name: with_value(fields.get(name) or {}, rest, value) if rest else value}


def cost(model, where, fields):
    reply = {"usage": RESPONSES, "output": [{"type": "image_generation_call"}]} | {where: fields}
    reply["tools"] = [{"type": "image_generation", "model": "gpt-image-1.5"}]
    report = read_usage_report(json.dumps(reply).encode())
    return price_call(UPSTREAM, model, report, 1_800_000_000, Usage).cost


@pytest.mark.parametrize(
    ("kind", "where", "sample", "models"), TYPES, ids=[each[0].__name__ for each in TYPES]
)
def test_every_field_changes_the_cost_or_is_listed_as_free(kind, where, sample, models):
    def is_priced(path):
        value = NAMES.get(path.rpartition(".")[2], 20_000)
        before, after = with_value(sample, path, None), with_value(sample, path, value)
        return any(cost(model, where, before) != cost(model, where, after) for model in models)

    paths = set(paths_of(kind))
    assert {path for path in paths if not is_priced(path)} == paths & (PART_OF_A_TOTAL | FREE)
