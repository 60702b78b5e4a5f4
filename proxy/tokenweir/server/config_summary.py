"""Says in plain words what a config will do."""

import time
from collections.abc import Iterator
from contextlib import suppress

from tokenweir.config.model import Config
from tokenweir.config.redaction import shown_value
from tokenweir.http.errors import ApiError
from tokenweir.ledger import LedgerError
from tokenweir.ledger.days import day_of
from tokenweir.reports.selection import select
from tokenweir.upstreams.prices import lines_to_paste
from tokenweir.upstreams.upstream import Upstreams
from tokenweir_policies.core.policy import AnyPolicy, Mode


def describe(config: Config) -> str:
    return "\n".join(map(shown_value, [*_upstreams(config), *_apps(config)]))


def unpriced_models(config: Config) -> str:
    """Lists the unpriced models that the config names or the ledger has seen recently."""
    from tokenweir.reports.reading import open_ledger

    upstreams, now = Upstreams(config), time.time()
    named = [(upstream, model) for upstream in upstreams.all for model in upstream.named_models]
    with suppress(LedgerError), open_ledger(config) as queries:
        for row in queries.totals(select({"days": "30"}, day_of(now, config.timezone)), ["model"]):
            with suppress(ApiError):
                if row["unpriced"] and row["input_tokens"]:
                    named.append((upstreams.serving(row["model"]), row["model"]))
    models = sorted(
        {model for upstream, model in named if not upstream.model_info(model, now).is_known}
    )
    advice = "These models have no known price, so reports leave their cost out. Add:\n"
    return advice + lines_to_paste(list(map(shown_value, models))) if models else ""


def _upstreams(config: Config) -> Iterator[str]:
    for name, upstream in config.upstreams.items():
        key = "its own key" if upstream.api_key else "each caller's key"
        cheap = (
            upstream.cheap_model
            or "none (set cheap_model to route chit-chat and for cheaper summaries)"
        )
        models = ", ".join(upstream.models) or "failover"
        yield f"Upstream {name}: {upstream.base_url} for {models}, with {key}"
        yield f"  cheap model: {cheap}"


def _apps(config: Config) -> Iterator[str]:
    for name in dict.fromkeys([config.default_app, *config.apps]):
        chain = config.chain_for(name)
        yield f"App {name}, at {'/v1' if name == config.default_app else f'/apps/{name}/v1'}"
        for policy in chain.policies:
            yield f"  {policy.name:<15}{_status(policy, chain.modes[policy.name], config)}"


def _status(policy: AnyPolicy, mode: Mode, config: Config) -> str:
    if needed := policy.missing_setting():
        return f"idle    to switch it on, set policies.{policy.name}.{needed}"
    if mode == "enforce":
        return f"on      {policy.purpose}"
    key = "mode" if mode == config.mode else f"policies.{policy.name}.mode"
    return f"{mode:<8}to switch it on, set {key}: enforce"
